//! Pulls through a connection that misbehaves, and from mirrors.

use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::json;

use super::proxy::{Action, Registry, status};
use super::{LOGIN, pull_afresh};
use crate::world::World;

mod needs_registry {
    /// The user makes no difference, so they run once.
    mod needs_rootless {
        use super::super::*;

        #[test]
        #[ignore]
        fn a_pull_outlasts_refusals_cuts_and_a_token_that_expires() {
            let world = World::new();
            let registry = Registry::start(&world);
            let layer = registry.layer.clone();
            let epoch = AtomicUsize::new(0);
            let proxy = registry.behind(move |request, earlier| {
                let token = format!("t{}", epoch.load(Ordering::Relaxed));
                if request.path.starts_with("/token") {
                    return match earlier {
                        0 => status("503 Busy"),
                        _ => Action::Answer("200 OK".into(), json!({"token": token}).to_string()),
                    };
                }
                if request.header("authorization") != format!("Bearer {token}") {
                    return request.challenge();
                }
                match (request.path.rsplit('/').next().unwrap(), earlier) {
                    ("v1", 2) => Action::Cut(10),
                    ("v1", _) => Action::Pass,
                    (blob, 0) if blob != layer => Action::Drop,
                    (_, 0) => status("429 Slow down\r\nretry-after: 1"),
                    (blob, 1 | 3) if blob == layer => {
                        epoch.fetch_add(1, Ordering::Relaxed);
                        Action::Cut(50_000)
                    }
                    (_, 5) => Action::IgnoreRange,
                    _ => Action::Pass,
                }
            });
            pull_afresh(&world, &proxy.image()).ok();
            let first = "bytes=50000-";
            let second = "bytes=100000-";
            assert_eq!(proxy.saw(&registry.layer, "range"), ["", "", first, first, second, second]);
        }

        #[test]
        #[ignore]
        fn a_stall_is_resumed_and_what_cannot_pass_ends_the_pull_with_its_cause() {
            let mut world = World::new();
            let registry = Registry::start(&world);
            let on_layer = |fault: fn(usize) -> Action| {
                let layer = registry.layer.clone();
                registry.behind(move |request, earlier| match request.path.ends_with(&layer) {
                    true => fault(earlier),
                    false => Action::Pass,
                })
            };
            for wait in ["3600", "Fri, 01 Jan 2100 00:00:00 GMT"] {
                let busy =
                    registry.behind(move |_, _| status(&format!("429 No\r\nretry-after: {wait}")));
                pull_afresh(&world, &busy.image()).exits(125).says("429").says("asks for a wait");
                assert_eq!(busy.saw("", "host").len(), 1);
            }
            let gone =
                on_layer(|earlier| if earlier == 0 { Action::Cut(9) } else { status("404 No") });
            pull_afresh(&world, &gone.image()).exits(125).says("404");
            assert_eq!(gone.saw(&registry.layer, "range").len(), 2);
            let confused = on_layer(|earlier| match earlier {
                0 => Action::Cut(9),
                _ => status("206 Part\r\ncontent-range: bytes 99-100/101"),
            });
            pull_afresh(&world, &confused.image()).exits(125).says("the wrong part");

            world.set_env("COLDROOM_REGISTRY_TIMEOUT", "1s");
            let slow =
                on_layer(|earlier| if earlier == 0 { Action::Stall(9) } else { Action::Pass });
            pull_afresh(&world, &slow.image()).ok();
            assert!(slow.saw(&registry.layer, "range").contains(&"bytes=9-".into()));
            world.set_env("COLDROOM_REGISTRY_TIMEOUT", "soon");
            pull_afresh(&world, &slow.image()).exits(125).says("COLDROOM_REGISTRY_TIMEOUT");
        }

        #[test]
        #[ignore]
        fn mirrors_are_tried_in_order_and_get_no_login_of_the_registrys() {
            let world = World::new();
            let registry = Registry::start(&world);
            let origin = registry.behind(|request, _| match request.header("authorization") {
                "" => status("401 No\r\nwww-authenticate: Basic"),
                _ => Action::Pass,
            });
            let locked = registry.behind(|_, _| status("401 No\r\nwww-authenticate: Basic"));
            let broken = registry.behind(|_, _| status("502 Down"));
            let pinned = registry.behind(|_, _| Action::Pass);
            let layer = registry.layer.clone();
            let partial = registry.behind(move |request, earlier| match earlier {
                _ if !request.path.ends_with(&layer) => Action::Pass,
                0 => Action::Cut(9),
                _ => status("404 No"),
            });
            let mirror = |host: &str| format!("[[registry.mirror]]\nlocation = '{host}/library'\n");
            let file = world.home.join(".config/containers/registries.conf.d/mirrors.conf");
            let tables = [
                format!(
                    "\u{feff}[[registry]]\r\nlocation = '{}'\r\nblocked = true\r\n",
                    origin.host
                ),
                format!("[[registry]]\nlocation = '{}/team'\n", origin.host),
                mirror(&pinned.host) + "pull-from-mirror = 'digest-only'\n",
                mirror(&locked.host),
                mirror(&broken.host),
                mirror(&partial.host),
            ];
            world.write(&file, tables.concat());
            let logins = json!({"auths": {&origin.host: {"auth": LOGIN}}});
            world.write(world.home.join(".docker/config.json"), logins.to_string());

            let digest = pull_afresh(&world, &origin.image()).ok();
            assert_eq!(locked.saw("/v2/library/app/", "authorization"), ["", ""]);
            assert_eq!(broken.saw("", "host").len(), 2);
            assert_eq!(origin.saw("", "range"), ["bytes=9-", "bytes=9-"]);
            assert!(pinned.saw("", "host").is_empty());
            pull_afresh(&world, &format!("{}/team/app@{digest}", origin.host)).ok();
            assert_eq!(pinned.saw(&registry.layer, "host").len(), 1);

            let missing = pull_afresh(&world, &format!("{}/team/app:v2", origin.host));
            missing.exits(125).says("404").says(&format!("{} answered 502", broken.host));
            let other = format!("{}/teams/app:v1", origin.host);
            pull_afresh(&world, &other).exits(125).says("mirrors.conf blocks");
            world.write(&file, "[[registry]\n");
            pull_afresh(&world, &origin.image()).exits(125).says("mirrors.conf");
        }

        #[test]
        #[ignore]
        fn dockers_mirror_serves_a_name_with_no_host() {
            let mut world = World::new();
            let registry = Registry::start(&world);
            let mirror = registry.behind(|_, _| Action::Pass);
            // Whatever happens, nothing goes past loopback.
            world.set_env(
                "HTTPS_PROXY",
                format!("http://{}", registry.behind(|_, _| Action::Drop).host),
            );
            world.write(world.home.join(".config/containers/registries.conf"), "");
            let daemon = json!({"registry-mirrors": [format!("http://{}/", mirror.host)]});
            world.write(world.home.join(".config/docker/daemon.json"), daemon.to_string());
            pull_afresh(&world, "app:v1").ok();
            assert_eq!(mirror.saw("/v2/library/app/manifests/v1", "host").len(), 1);
        }
    }
}
