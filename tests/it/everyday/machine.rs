//! What programs assume of a machine: the distribution's data, and private stand-ins for the rest.

use super::odd_host::{as_caller, rootless};
use super::works;
use crate::world::{DEVELOPER, ROLES, World};

#[test]
fn the_files_that_programs_assume_are_there() {
    works(
        r#"grep -q nameserver /etc/resolv.conf; grep -Eqx '[0-9a-f]{32}' /etc/machine-id
           test "$(cat /etc/hostname)" = "$(uname -n)"; grep -q ' /tmp ' /etc/mtab
           test "$(cat /sys/class/net/*/mtu)" = 65536; touch /var/run/pid "/run/user/$(id -u)/x""#,
    );
}

#[test]
fn localhost_resolves_for_a_program_that_asks_only_for_configured_families() {
    works(
        "python3 -c 'import socket as s
find = lambda host, family: s.getaddrinfo(host, 80, family, s.SOCK_STREAM, 0, s.AI_ADDRCONFIG)
find(\"localhost\", s.AF_INET), find(\"127.0.0.1\", s.AF_INET)
try: s.create_server((\"::1\", 0), family=s.AF_INET6)
except OSError: exit()
find(\"::1\", s.AF_INET6), find(\"::1\", s.AF_UNSPEC)'",
    );
}

#[test]
fn packaged_data_is_shown_and_credentials_and_services_data_are_not() {
    let world = World::new();
    let secrets = "/etc/pip.conf /etc/npmrc /etc/environment /etc/machine-id /etc/resolv.conf \
        /etc/odbc.ini /etc/apt/auth.conf /etc/apt/sources.list /etc/perl/CPAN/Config.pm \
        /etc/profile.d/keys.sh /var/lib/postgresql/data /var/lib/php/sessions/one \
        /var/lib/dbus/machine-id /run/postgresql/key /run/secrets/key";
    let data = "/etc/xml/catalog /etc/perl/XML/parsers /var/lib/gems/gem /var/lib/php/modules/one";
    let setup = format!(
        "umask 022; for top in /etc /var/lib /run; do mount -t tmpfs -o mode=755 none $top; done
         for file in {secrets} {data}; do mkdir -p ${{file%/*}}; echo made-up >$file; done"
    );
    let find = "grep -rl made-up /etc /var/lib /run | sort; touch /var/run/postgresql/socket";
    let found = |flags: &[&str]| {
        let args = [&["run"], flags, &["--", "sh", "-ec", find]].concat();
        world.run(&mut as_caller(&world, &setup, &args), "").ok()
    };
    let mut expected: Vec<&str> = data.split(' ').collect();
    expected.sort();
    assert_eq!(found(&[]), expected.join("\n"));
    // A grant takes the place of a stand-in.
    assert!(found(&["--ro", "/etc/machine-id"]).contains("/etc/machine-id"));
}

#[test]
fn run_is_private_and_new_each_time() {
    let world = World::new();
    for role in ROLES {
        world.sh(role, &[], "mkdir /run/coldroom-test");
    }
    assert!(!std::path::Path::new("/run/coldroom-test").exists());
    assert!(!world.can(DEVELOPER, &[], "test -e /run/coldroom-test"));
}

#[test]
fn a_project_in_run_keeps_landlocks_protection() {
    let world = World::new();
    let setup = "mount -t tmpfs -o mode=755 none /run; mkdir -p /run/media/app /run/lock";
    let args = ["run", "--role", "planner", "-w", "/run/media/app", "--report", "report.json"];
    let args =
        [&args[..], &["--", "sh", "-ec", "touch /run/lock/mine; ! touch /run/mine"]].concat();
    world.run(&mut as_caller(&world, setup, &args), "").ok();
    let report: serde_json::Value = serde_json::from_str(&world.read("report.json")).unwrap();
    assert!(!report["enforced"]["mounts_alone"].to_string().contains("/run"), "{report}");
}

#[test]
fn limits_are_stated_as_cgroup_v2_does_where_the_host_has_no_v1() {
    let world = World::new();
    let read = "cd /sys/fs/cgroup; cat pids.max memory.max; ! touch pids.max";
    let args = ["run", "--pids", "77", "--", "sh", "-ec", read];
    let mut command = rootless(&world, "mount -t tmpfs -o ro none /sys/fs/cgroup", &args);
    assert_eq!(world.run(&mut command, "").ok(), "77\nmax");
}

mod needs_cgroup {
    use super::*;

    #[test]
    #[ignore]
    fn a_runtime_can_read_the_sandboxs_limits() {
        let flags = ["--memory", "256M", "--cpus", "0.5", "--pids", "77"];
        let read = "cd /sys/fs/cgroup
            if test -d memory; then
                cat memory/memory.limit_in_bytes pids/pids.max cpu/cpu.cfs_quota_us cpu/cpu.cfs_period_us
            else cat memory.max pids.max cpu.max; fi | xargs";
        assert_eq!(World::new().sh(DEVELOPER, &flags, read), "268435456 77 50000 100000");
    }
}

mod needs_installed {
    use super::*;

    #[test]
    #[ignore]
    fn the_distributions_programs_find_their_data() {
        works(
            r#"test "$(echo word wrod | aspell -l en list)" = wrod
               xmlcatalog /etc/xml/catalog '-//OASIS//DTD DocBook XML V4.5//EN'
               look sandbo | grep -x sandbox; units -t '1 USD' cent | grep -x 100
               dpkg-query -S /usr/bin/aspell
               /usr/bin/python3 -c 'import dns.resolver; dns.resolver.Resolver()'"#,
        );
    }

    #[test]
    #[ignore]
    fn debians_tools_make_a_postgresql_cluster_for_a_test() {
        let (done, report) =
            World::new().report(DEVELOPER, &[], "pg_virtualenv psql -tc 'select 6*7'");
        assert!(done.exits(0).stdout.contains("42"));
        assert_eq!(report["violations"], serde_json::json!([]));
    }
}
