//! Debian's own programs that change users.

mod needs_root {
    mod needs_registry {
        use crate::machines::fixture::machine;
        use crate::world::{World, text, tool};

        const SET_UP: &str = r#"
            useradd -m -p '*' ann; useradd -m bob
            echo 'ann ALL=(ALL) NOPASSWD: ALL' > /etc/sudoers.d/ann
            su ann -c 'ssh-keygen -q -t ed25519 -N "" -f ~/.ssh/id_ed25519; cd ~/.ssh; cp *.pub authorized_keys'
            mkdir -p /run/sshd; /usr/sbin/sshd"#;

        #[test]
        #[ignore]
        fn sshd_su_and_sudo_work() {
            let world = World::new();
            let image = format!("oci:{}/debian:latest", text(&tool("registry")));
            let debs = tool("registry").join("debs");
            let sandbox = machine(&world, &image, &["--ro", text(&debs)]);
            let install = format!("dpkg -i {}/*.deb", text(&debs));
            sandbox.exec(&["--env", "DEBIAN_FRONTEND=noninteractive"], &install).ok();
            sandbox.exec(&[], SET_UP).ok();

            assert_eq!(
                sandbox.exec(&[], "su - bob -c 'echo $(id -un) $PWD'").ok(),
                "bob /home/bob"
            );
            let ssh = "ssh -o StrictHostKeyChecking=no -o ConnectionAttempts=20 127.0.0.1";
            let log_in = format!("{ssh} 'echo $(id -un) $(sudo -n id -un)'");
            assert_eq!(sandbox.exec(&["--user", "ann"], &log_in).ok(), "ann root");
            sandbox.exec(&["--user", "bob"], "sudo -n true").exits(1).says("password is required");
        }
    }
}
