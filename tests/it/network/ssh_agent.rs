//! `--ssh-agent`, with the real ssh, ssh-agent, sshd and git.

use crate::world::{World, text};

#[test]
fn a_missing_agent_is_refused_with_the_cause() {
    let mut world = World::new();
    let run = |world: &World| world.cli(&["run", "--ssh-agent", "--", "true"]);
    run(&world).exits(125).says("SSH_AUTH_SOCK is not set").says("ssh-add");

    let dead = world.root.join("outside/dead");
    let in_project = world.workspace.join("agent");
    for path in [&dead, &in_project] {
        std::os::unix::net::UnixListener::bind(path).unwrap();
    }
    for (path, cause) in [
        (world.root.join("missing"), "there is no ssh-agent at"),
        (world.canary.clone(), "there is no ssh-agent at"),
        (dead, "no ssh-agent answers at"),
        (in_project, "a sandbox could have chosen"),
    ] {
        world.set_env("SSH_AUTH_SOCK", &path);
        run(&world).exits(125).says(cause).says(text(&path));
    }
}

mod needs_clients {
    use std::net::{TcpListener, TcpStream};
    use std::os::unix::net::UnixStream;
    use std::path::PathBuf;

    use super::super::server::REMOTE;
    use super::*;
    use crate::embedding::Started;
    use crate::hoh::script::{Project, adds, each, qa};
    use crate::world::{DEVELOPER, ROLES, Running, soon};

    const FLAG: [&str; 1] = ["--ssh-agent"];

    fn socket(world: &World) -> PathBuf {
        world.root.join("outside/agent")
    }

    fn start_agent(world: &mut World) -> Running {
        let socket = socket(world);
        let agent = world.spawn(world.command("ssh-agent").args(["-D", "-a", text(&socket)]));
        assert!(soon(|| UnixStream::connect(&socket).is_ok()));
        world.set_env("SSH_AUTH_SOCK", socket);
        agent
    }

    /// Makes the keys `host`, `other` and `work` in `~/.ssh`, and gives the agent the last two.
    fn add_keys(world: &World) {
        // Outside, the test's own uid may have no name, which ssh-keygen insists on.
        let folder = world.home.join(".ssh");
        std::fs::create_dir(&folder).unwrap();
        let make =
            "for key in host other work; do ssh-keygen -q -t ed25519 -N '' -C $key -f $key; done";
        world.sh(DEVELOPER, &["-w", text(&folder)], make);
        world.host("cd ~/.ssh; ssh-add other work");
    }

    /// A server that takes the key `work` alone, with an empty repository `remote.git`.
    fn start_sshd(world: &World) -> (Running, u16) {
        let port = TcpListener::bind((REMOTE, 0)).unwrap().local_addr().unwrap().port();
        let root = text(&world.root);
        world.write("../passwd", format!("me:x:4242:4242::{root}:/bin/sh\n"));
        world.host(&format!(
            "git init -q --bare -b main ../remote.git
             echo \"[{REMOTE}]:{port} $(cat ~/.ssh/host.pub)\" > ~/.ssh/known_hosts"
        ));
        let sshd = format!(
            "mount --bind ../passwd /etc/passwd
             exec setpriv --ambient-caps=-all --inh-caps=-all /usr/sbin/sshd -D -e -f /dev/null \
                 -h ~/.ssh/host -o ListenAddress={REMOTE}:{port} -o PidFile=none \
                 -o AuthorizedKeysFile=home/.ssh/work.pub -o StrictModes=no -o MaxAuthTries=1"
        );
        let mut command = world.command("unshare");
        command.args(["--map-user=4242", "--map-group=4242", "--keep-caps", "--mount"]);
        let sshd = world.spawn(command.args(["sh", "-ec", &sshd]));
        assert!(soon(|| TcpStream::connect((REMOTE, port)).is_ok()));
        (sshd, port)
    }

    /// A repository whose user signs with `key`.
    fn sign_with(world: &World, key: &str) {
        world.host(&format!(
            r#"git init -q -b main
            echo "me@example.test $(cat ~/.ssh/work.pub)" > ~/.ssh/signers
            git config --global user.email me@example.test
            git config --global gpg.format ssh
            git config --global gpg.ssh.allowedSignersFile '~/.ssh/signers'
            git config --global commit.gpgSign true
            git config {key}"#
        ));
    }

    const COMMIT: &str = "git commit -q --allow-empty -m signed; git verify-commit HEAD";

    #[test]
    #[ignore = "needs sshd"]
    fn git_signs_and_pushes_with_no_private_key_inside() {
        let mut world = World::new();
        let _agent = start_agent(&mut world);
        add_keys(&world);
        let (_sshd, port) = start_sshd(&world);
        sign_with(&world, "--global user.signingKey ~/.ssh/work");
        world.host("git remote add origin forge:remote.git");
        world.write(
            world.home.join(".ssh/config"),
            "Include conf.d/*\nMatch exec \"echo made-up\"\n  User nobody\n\
             Host elsewhere\n  ProxyCommand login --password made-up\n  SetEnv TOKEN=made-up\n",
        );
        world.write(
            world.home.join(".ssh/conf.d/forge"),
            format!(
                "Host forge\n  HostName {REMOTE}\n  Port={port}\n  User me\n  \
                 IdentityFile ~/.ssh/work\n  IdentitiesOnly yes\n"
            ),
        );
        let server = format!("{REMOTE}:{port}");
        let flags = ["--ssh-agent", "--allow-host", &server];
        let push = format!("{COMMIT}; git push -q origin main; git rev-parse HEAD");
        let pushed = || world.host("git -C ../remote.git rev-parse main");

        for more in [&[][..], &["--workdir", "/app"], &["--writable-root"]] {
            let (done, report) = world.report(DEVELOPER, &[&flags, more].concat(), &push);
            assert_eq!(done.ok(), pushed());
            assert!(!done.stderr.contains("warning"), "{done:?}");
            assert_eq!(report["violations"], serde_json::json!([]));
        }
        let sandbox = Started::new(&world, &flags);
        assert_eq!(sandbox.exec(&[], &push).ok(), pushed());

        let private = world.host("sed -n 5p ~/.ssh/work");
        let search = format!(
            "cat /proc/[0-9]*/environ > /tmp/variables 2>/dev/null || true
             grep -rlsF -D skip -e 'PRIVATE KEY' -e '{private}' -e made-up /coldroom /tmp /root /home . || true"
        );
        assert_eq!(sandbox.exec(&[], &search).ok(), "");
        let key = world.home.join(".ssh/work");
        assert_eq!(world.sh(DEVELOPER, &["--ro", text(&key)], &search), text(&key), "the control");
        drop(sandbox);

        // Such a key signs only on a connection that is bound to its server.
        world.host("cd ~/.ssh; ssh-add -D; echo forge $(cat host.pub) > named; ssh-add -H named -h forge work");
        assert!(world.can(DEVELOPER, &flags, "git ls-remote origin"));
        assert!(!world.can(DEVELOPER, &flags, COMMIT));

        let run =
            |flags| world.run(&mut world.sandbox(DEVELOPER, flags, "git push origin main"), "");
        run(&FLAG).exits(128).says(&format!("pass --allow-host {server}")).says("`ProxyCommand`");
        run(&flags[1..]).exits(128);
    }

    #[test]
    #[ignore = "needs ssh-agent"]
    fn advice_on_ssh_follows_only_ssh_and_names_the_port() {
        let mut world = World::new();
        let _agent = start_agent(&mut world);
        add_keys(&world);
        world.write(world.home.join(".ssh/known_hosts"), "a.test ssh-ed25519 AAAA\n");
        world.host(
            "git init -q; git remote add s ssh://vm.test:28022/app
             git remote add web https://web.test/app",
        );
        let said = |flags: &[&str], script: &str| {
            let done = world.run(&mut world.sandbox(DEVELOPER, flags, script), "");
            done.exits(128).stderr.clone()
        };
        let allowed = [FLAG[0], "--allow-host", "vm.test:28022"];
        for flags in [&allowed[..], &allowed[1..]] {
            for script in ["git show nope", "git fetch web"] {
                assert!(!said(flags, script).contains("if ssh"), "{script}");
            }
        }
        let failing = "GIT_SSH_COMMAND=false git fetch s";
        assert!(said(&allowed[1..], failing).contains("knows your servers only"));
        let hints = said(&allowed, failing);
        assert!(hints.contains("did not know the server"), "{hints}");
        assert_eq!(hints.matches("if ssh").count(), 1, "{hints}");
        let denied = said(&FLAG, "git fetch s");
        assert!(denied.contains("to allow it: --allow-host vm.test:28022"), "{denied}");
    }

    #[test]
    #[ignore = "needs ssh-agent"]
    fn a_granted_config_signs_only_where_its_key_is_at_hand() {
        let mut world = World::new();
        let _agent = start_agent(&mut world);
        add_keys(&world);
        sign_with(&world, "--global user.signingKey ~/.ssh/work");
        let [config, keys] = [".gitconfig", ".ssh"].map(|name| world.home.join(name));
        let script = "git commit -q --allow-empty -m one; git cat-file commit HEAD";
        for (more, signs) in [(&[][..], false), (&FLAG, true), (&["--ro", text(&keys)], true)] {
            let flags = [&["--ro", text(&config)], more].concat();
            let done = world.run(&mut world.sandbox(DEVELOPER, &flags, script), "");
            assert_eq!(done.ok().contains("SSH SIGNATURE"), signs, "{done:?}");
            assert_eq!(done.stderr.contains("not signed"), !signs, "{done:?}");
        }
    }

    #[test]
    #[ignore = "needs ssh-agent"]
    fn every_way_to_name_a_signing_key_works() {
        let mut world = World::new();
        let _agent = start_agent(&mut world);
        add_keys(&world);
        world.host("ssh-add -d ~/.ssh/other.pub");
        for key in [
            "--global user.signingKey '~/.ssh/work.pub'",
            "--global user.signingKey \"key::$(cat ~/.ssh/work.pub)\"",
            "--global gpg.ssh.defaultKeyCommand 'ssh-add -L'",
            "user.signingKey '~/.ssh/work'",
            "user.signingKey ~/.ssh/work.pub",
        ] {
            world.host("rm -rf .git ~/.gitconfig");
            sign_with(&world, key);
            world.sh(DEVELOPER, &FLAG, COMMIT);
        }
        world.host("rm -rf .git ~/.gitconfig");
        sign_with(&world, "--global user.signingKey ~/.ssh/work; rm ~/.ssh/work.pub");
        let done = world.run(&mut world.sandbox(DEVELOPER, &FLAG, COMMIT), "");
        done.exits(1).says("leads to no public key").says("not signed");
    }

    #[test]
    #[ignore = "needs ssh-agent"]
    fn the_agent_cannot_be_changed_and_each_attempt_is_a_violation() {
        let mut world = World::new();
        let _agent = start_agent(&mut world);
        world.cli(&["run", FLAG[0], "--", "true"]).exits(125).says("holds no key");
        add_keys(&world);
        let keys = world.host("ssh-add -l");
        for role in ROLES {
            assert_eq!(world.sh(role, &FLAG, "ssh-add -l"), keys);
            assert!(!world.can(role, &[], "ssh-add -l"));
        }

        let script = r#"cd /tmp; ssh-keygen -q -t ed25519 -N '' -f new
            export SSH_ASKPASS=/bin/echo SSH_ASKPASS_REQUIRE=force
            for request in new '-t 9 new' -D '-s /no/such/library.so'; do
                if ssh-add $request; then echo "$request"; fi
            done
            python3 -c 'if True:
                import os, socket
                agent = socket.socket(socket.AF_UNIX); agent.connect(os.environ["SSH_AUTH_SOCK"])
                for request in b"\0\0\0\5\x16\0\0\0\0", b"\0\0\0\2\x0b\x13", b"\xff" * 4:
                    agent.sendall(request)
                    assert agent.recv(9) == b"\0\0\0\1\5"
                assert agent.recv(9) == b""'"#;
        let (done, report) = world.report(DEVELOPER, &FLAG, script);
        assert_eq!(done.ok(), "");
        let targets = each(&report["violations"], "target").to_string();
        for request in ["add a key", "remove a key", "provider", "lock", "malformed", "256 KiB"] {
            assert!(targets.contains(request), "{request}: {targets}");
        }

        let real = socket(&world);
        let by_path = format!("export SSH_AUTH_SOCK={}; ssh-add -l; ssh-add -D", text(&real));
        for grant in ["--ro", "--rw"] {
            let flags = [FLAG[0], grant, text(real.parent().unwrap())];
            let done = world.run(&mut world.sandbox(DEVELOPER, &flags, &by_path), "");
            assert_eq!(done.exits(1).stdout.trim(), keys);
        }
        let whole = ["--socket", text(&real)];
        world.cli(&["explain", FLAG[0], whole[0], whole[1]]).exits(125).says("keep only");
        assert_eq!(world.host("ssh-add -l"), keys);
        assert!(world.can(DEVELOPER, &whole, &by_path), "the control");
    }

    #[test]
    #[ignore = "needs ssh-agent"]
    fn a_copy_obeys_hide_and_follows_no_planted_link() {
        let mut world = World::new();
        let _agent = start_agent(&mut world);
        add_keys(&world);
        let hosts = world.write(world.home.join(".ssh/known_hosts"), "okapi ssh-rsa AAAA\n");
        let config = world.write(world.home.join(".ssh/config"), "User okapi\n");
        let look = |flags: &[&str]| {
            let script = "ssh -G a.test > /tmp/seen; cat ~/.ssh/known_hosts >> /tmp/seen || true
                grep -c okapi /tmp/seen || true";
            world.sh(DEVELOPER, &[&FLAG, flags].concat(), script)
        };
        assert_eq!(look(&[]), "2");
        assert_eq!(look(&["--hide", text(&hosts)]), "1");
        assert_eq!(look(&["--hide", text(&world.home.join(".ssh"))]), "0");

        world.host("mv ~/.ssh/config ../outside/config; ln -s ../outside/config planted");
        world.write(&config, format!("Include {}/planted\n", text(&world.workspace)));
        assert_eq!(look(&[]), "1");
        world.write(&config, "Include config\n");
        world.cli(&["run", FLAG[0], "--", "true"]).exits(125).says("includes itself");
    }

    #[test]
    #[ignore = "needs ssh-agent"]
    fn a_hidden_check_gets_no_agent_and_an_ordinary_one_does() {
        let mut project = Project::new(1);
        let _agent = start_agent(&mut project.0);
        add_keys(&project);
        let hidden = project.root.join("held");
        project.write(hidden.join("secret"), "");
        let checks = format!(
            "ssh_agent = true\n\
             [[checks]]\nid = 'held'\nhidden = {hidden:?}\nrun = 'ssh-add -l'\n\
             [[checks]]\nid = 'open'\nrun = 'ssh-add -l'"
        );
        project.configure("loops = 1", &checks);
        project.tests(0, "true", qa([adds()], []));
        let summary = project.run_loops(&["--trust"]);
        let reasons = each(&summary["loops"], "reasons");
        assert_eq!(reasons, serde_json::json!([["checks failed: held"]]));
    }
}
