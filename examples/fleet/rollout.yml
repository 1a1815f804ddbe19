# Rolls a release out to a fleet: one board first, then a quarter of them at a time. A failed batch stops the rest.
#
#   edgesdk export -o release.tar.gz
#   ansible-playbook -i inventory.ini rollout.yml -e release=$PWD/release.tar.gz
#
# The boards need neither Python nor SFTP. `install_options` go to install.sh, such as "--keep 2 --replace".
# Ansible's transfer without SFTP fails on a file name that has a space.
- name: Roll out an edgesdk release
  hosts: boards
  gather_facts: false
  serial: [1, 25%]
  vars:
    ansible_ssh_transfer_method: piped
    unpack_and_install: >-
      work=$(mktemp -d) || exit 3; trap 'rm -rf "$work"' EXIT;
      tar xzf "$0" -C "$work" && sh "$work/release/install.sh" "$@"
  tasks:
    # `script` is the one module that copies a file to a board without Python.
    - name: Check, test and switch to the release
      ansible.builtin.script:
        cmd: "{{ release | quote }} {{ install_options | default('') }}"
        executable: "sh -c {{ unpack_and_install | quote }}"
      register: install
      changed_when: "'installed' in install.stdout_lines"
