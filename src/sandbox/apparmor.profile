# Lets one program use user namespaces where AppArmor restricts them, as Ubuntu does from 24.04.
# Save this as the file @NAME@, and run:
#
#   sudo install -m 644 @NAME@ /etc/apparmor.d/
#   sudo apparmor_parser -r /etc/apparmor.d/@NAME@

abi <abi/4.0>,

profile @NAME@ "@PATH@" flags=(unconfined) {
  userns,
}
