//! A container's life, through Docker's client.

use std::fs;

use bollard_stubs::models;
use rustix::process::Signal;
use serde::de::DeserializeOwned;

use crate::docker::fixture::{Server, shell, world};
use crate::embedding::nap;
use crate::world::{is_running, soon};

#[test]
#[ignore]
fn a_run_keeps_its_streams_apart_and_gives_dockers_exit_codes() {
    let world = world();
    let _server = Server::start(&world, &[]);
    let run =
        "echo in | docker run --rm -i -e A=b -w /new base sh -c 'cat; echo $A; pwd >&2; exit 7'";
    let done = shell(&world, run);
    assert_eq!((done.code, &*done.stdout, &*done.stderr), (7, "in\nb\n", "/new\n"));
    shell(&world, "docker run --rm base nothing").exits(127);
    shell(&world, "docker run --rm base /etc/passwd").exits(126);
    assert_eq!(world.host("docker run --rm -t -h named base sh -c 'tty -s; hostname'"), "named");
    world.host("head -c 5000000 /dev/urandom > in; docker run --rm -i base cat < in | cmp - in");
    assert_eq!(world.host("docker ps -aq"), "");
}

#[test]
#[ignore]
fn a_container_keeps_its_files_through_pause_stop_and_restart() {
    let world = world();
    let _server = Server::start(&world, &[]);
    let state = || world.host("docker inspect -f '{{.State.Status}} {{.State.ExitCode}}' one");
    let script = "trap \"exit 9\" TERM; echo up | tee -a /starts; while sleep 0.05; do :; done";
    world.host(&format!("docker run -d --name one --label job=a base sh -c '{script}'"));
    assert!(soon(|| world.host("docker logs one") == "up"));
    assert_eq!(world.host("docker ps --filter label=job=a --format '{{.Names}}'"), "one");
    assert_eq!(world.host("docker ps -q --filter label=job=b"), "");
    shell(&world, "docker run --name one base true").exits(125).says("already in use");
    shell(&world, "docker rm one").exits(1).says("running");

    world.host("docker pause one");
    assert_eq!(state(), "paused 0");
    shell(&world, "docker exec one true").says("paused");
    world.host("docker unpause one; docker restart one");
    assert!(soon(|| world.host("docker logs one") == "up\nup"));
    assert_eq!(world.host("docker exec -t one sh -c 'tty -s; wc -l < /starts'"), "2");
    shell(&world, "docker exec one sh -c 'exit 4'").exits(4);
    world.host("docker stop one");
    assert_eq!(state(), "exited 9");

    world.host("docker cp src one:/srv; docker cp one:/starts back; docker start one");
    assert_eq!(world.read("back"), "up\nup\n");
    assert_eq!(world.host("docker exec one ls /srv/src"), "calc.py");
    assert_eq!(world.host("docker kill one >&2; docker wait one; docker rm one >&2"), "137");
    let events =
        world.host("docker events --since 1 --until $(($(date +%s) + 1)) --format '{{.Action}}'");
    for action in ["create", "start", "pause", "restart", "die", "kill", "destroy"] {
        assert!(events.lines().any(|line| line == action), "{action} is not in {events}");
    }
}

#[test]
#[ignore]
fn names_are_found_on_one_network_alone_and_ports_are_published_on_loopback() {
    let world = world();
    let _server = Server::start(&world, &[]);
    world.host("docker network create a; docker network create b");
    let serve = "sh -c 'echo page > /srv/index.html; httpd -f -p 80 -h /srv'";
    world.host(&format!("docker run -d --name web --network a -p 80 base {serve}"));
    let address = world.host("docker port web 80");
    assert!(address.starts_with("127.0.0.1:"), "{address}");
    assert!(soon(|| shell(&world, &format!("curl -s {address}")).stdout == "page\n"));
    let inside = world.host("docker inspect -f '{{.NetworkSettings.Networks.a.IPAddress}}' web");
    for (network, reaches) in [("a", true), ("b", false), ("none", false)] {
        for host in ["web", &inside] {
            let fetch =
                format!("docker run --rm --network {network} base timeout 3 wget -qO- {host}");
            assert_eq!(shell(&world, &fetch).stdout == "page\n", reaches, "{fetch}");
        }
    }
}

#[test]
#[ignore]
fn a_named_volume_starts_with_the_images_files_and_outlasts_the_server() {
    let world = world();
    let server = Server::start(&world, &[]);
    world.host("docker run --rm -v kept:/etc -v /passing base sh -c 'echo own > /etc/note'");
    assert_eq!(world.host("docker volume ls -q"), "kept");
    server.stop().exits(0);
    let _server = Server::start(&world, &[]);
    let read =
        "docker run --name user -v kept:/v:ro base sh -c 'cat /v/note /v/group; ! touch /v/a'";
    assert!(world.host(read).starts_with("own\nroot:"));
    shell(&world, "docker volume rm kept").exits(1).says("in use");
    assert_eq!(
        world.host("docker rm user >&2; docker volume rm kept >&2; docker volume ls -q"),
        ""
    );
}

#[test]
#[ignore]
fn a_killed_servers_containers_end_and_the_next_start_sweeps_up() {
    let world = world();
    let server = Server::start(&world, &[]);
    let nap = nap(311);
    world.host(&format!("docker run -d -v /v base sh -c 'touch /left /v/left; sleep {nap}'"));
    assert!(soon(|| is_running(&nap)));
    let left = || shell(&world, "find ../store/tmp -name left").stdout;
    assert_eq!(left().lines().count(), 2);
    server.process.signal(Signal::KILL);
    assert!(soon(|| !is_running(&nap)));
    drop(server);

    let server = Server::start(&world, &[]);
    assert_eq!(world.host("docker ps -aq") + &left(), "");
    server.stop().exits(0);
    assert_eq!(fs::read_dir(world.store.join("tmp")).unwrap().count(), 0);
}

#[test]
#[ignore]
fn answers_fit_the_models_of_dockers_api_description() {
    #[track_caller]
    fn get<T: DeserializeOwned>(server: &Server, path: &str) -> T {
        let (status, answer) = server.ask("GET", path, "");
        assert_eq!(status, 200, "{answer}");
        serde_json::from_value(answer).unwrap()
    }

    let world = world();
    let server = Server::start(&world, &[]);
    world.host("docker run -d --name one -p 80 -v named:/v --health-cmd true base sleep 60");
    let container: models::ContainerInspectResponse = get(&server, "/containers/one/json");
    assert_eq!(container.state.unwrap().running, Some(true));
    assert_eq!(get::<Vec<models::ContainerSummary>>(&server, "/containers/json").len(), 1);
    assert_eq!(get::<Vec<models::ImageSummary>>(&server, "/images/json").len(), 1);
    assert_eq!(get::<models::ImageInspect>(&server, "/images/base/json").os.unwrap(), "linux");
    assert!(get::<Vec<models::Network>>(&server, "/networks").len() >= 2);
    assert_eq!(get::<models::VolumeListResponse>(&server, "/volumes").volumes.unwrap().len(), 1);
    assert_eq!(get::<models::SystemInfo>(&server, "/info").containers_running, Some(1));
    assert_eq!(get::<models::SystemVersion>(&server, "/version").api_version.unwrap(), "1.47");
}

#[test]
#[ignore]
fn a_container_that_takes_a_name_takes_its_address_unless_that_is_in_use() {
    let world = world();
    let _server = Server::start(&world, &[]);
    let inspect = "docker inspect -f '{{.NetworkSettings.Networks.bridge.IPAddress}}'";
    let start = || world.host(&format!("{inspect} $(docker run -d --name web base sleep 60)"));
    let first = start();
    world.host("docker rm -f web");
    assert_eq!(start(), first);
    world.host("docker rename web old");
    assert_ne!(start(), first);
}

#[test]
#[ignore]
fn a_server_that_is_told_to_stop_signals_its_containers_first() {
    let world = world();
    let server = Server::start(&world, &["--rw", crate::world::text(&world.workspace)]);
    let script =
        "trap \"echo clean > /w/end; exit\" TERM; touch /w/up; while sleep 0.05; do :; done";
    world.host(&format!("docker run -d --restart always -v $PWD:/w base sh -c '{script}'"));
    assert!(soon(|| world.workspace.join("up").exists()));
    server.stop().exits(0);
    assert_eq!(world.read("end"), "clean\n");
}
