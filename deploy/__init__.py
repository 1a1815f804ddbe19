"""Install bundles on boards over SSH, run them there and compare with the emulator."""
