"""What `target` may name: a core, a chip or board with such cores, or this PC."""

from dataclasses import dataclass

from edgesdk.codegen.cpus import CPUS, Cpu, host_cpu
from edgesdk.errors import InputError
from edgesdk.text import suggestion

DEFAULT_TARGET = "cortex-a53"


@dataclass(frozen=True)
class Chip:
    title: str
    cpu: str
    has_accelerator: bool


# A chip with two kinds of core has its faster one here. Orin's Cortex-A78AE runs Cortex-A76 code.
CHIPS = {
    "am62": Chip("TI AM62", "cortex-a53", False),
    "am62a": Chip("TI AM62A", "cortex-a53", True),
    "am67a": Chip("TI AM67A", "cortex-a53", True),
    "am68a": Chip("TI AM68A", "cortex-a72", True),
    "am69a": Chip("TI AM69A", "cortex-a72", True),
    "tda4vm": Chip("TI TDA4VM", "cortex-a72", True),
    "imx8mp": Chip("NXP i.MX 8M Plus", "cortex-a53", True),
    "imx93": Chip("NXP i.MX 93", "cortex-a55", True),
    "rk3588": Chip("Rockchip RK3588", "cortex-a76", True),
    "rpi4": Chip("Raspberry Pi 4", "cortex-a72", False),
    "rpi5": Chip("Raspberry Pi 5", "cortex-a76", False),
    "orin": Chip("NVIDIA Jetson Orin", "cortex-a76", True),
}
TARGET_NAMES = (*CPUS, *CHIPS, "host")


@dataclass(frozen=True)
class Target:
    name: str
    cpu: Cpu
    has_accelerator: bool = False

    def __str__(self) -> str:
        return f"{self.name}: {self.cpu.title}{'; its accelerator is not used' if self.has_accelerator else ''}"


def find_target(name: str) -> Target:
    name = name.lower()
    if name == "host":
        return Target(name, host_cpu())
    if name in CPUS:
        return Target(name, CPUS[name])
    if name in CHIPS:
        return Target(name, CPUS[CHIPS[name].cpu], CHIPS[name].has_accelerator)
    raise InputError(f"unknown target {name!r}.{suggestion(name, TARGET_NAMES)} Targets: {', '.join(TARGET_NAMES)}")
