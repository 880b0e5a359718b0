//! Images, through Docker's client.

use crate::docker::fixture::{Server, shell, world};

#[test]
#[ignore]
fn an_image_is_built_committed_saved_removed_and_loaded() {
    let world = world();
    let _server = Server::start(&world, &[]);
    let recipe = "FROM base\nARG WORD\nCOPY src /src\nRUN echo $WORD > /said\nLABEL a=b\n\
        ENTRYPOINT [\"cat\"]\nCMD [\"/said\"]\n";
    world.write("Dockerfile", recipe);
    world.host("docker build --build-arg WORD=built -t made .");
    assert_eq!(world.host("docker run --rm made"), "built");
    assert_eq!(world.host("docker images --filter label=a=b --format '{{.Repository}}'"), "made");

    world.host("docker run --name one --entrypoint sh made -c 'echo changed > /said'");
    world.host(r#"docker commit --change 'CMD ["-c", "cat /said"]' one later:1"#);
    shell(&world, "docker rmi made").exits(1).says("container");
    world.host("docker rm one; docker save -o ../later.tar later:1; docker rmi later:1 made");
    shell(&world, "docker image inspect later:1").exits(1).says("No such image");
    assert_eq!(world.host("docker load -i ../later.tar"), "Loaded image: later:1");
    assert_eq!(world.host("docker run --rm later:1"), "changed");
    // They are the store's images.
    world.cli(&["run", "--no-project", "--image", "later:1", "--", "test", "-e", "/said"]).ok();
}

#[test]
#[ignore]
fn a_commit_succeeds_while_the_command_ends() {
    let world = world();
    let _server = Server::start(&world, &[]);
    let id = world.host("docker create base touch /made");
    let (start, commit) = (format!("/containers/{id}/start"), format!("/commit?container={id}"));
    let curl = "curl -sf -X POST --unix-socket ../docker.sock";
    world.host(&format!(
        "for _ in $(seq 10); do {curl} http://d{start} 'http://d{commit}' --fail-early; done"
    ));
}

#[test]
#[ignore]
fn a_failed_build_shows_its_output_and_a_context_reaches_no_file_of_the_host() {
    let world = world();
    let _server = Server::start(&world, &[]);
    world.write("Dockerfile", "FROM base\nRUN echo the cause; exit 3\n");
    assert!(shell(&world, "docker build .").exits(1).stdout.contains("the cause\n"));

    world.host("ln -s \"$PWD/../outside\" out; ln -s src in");
    for (source, is_copied) in [("in/calc.py", true), ("out/canary", false)] {
        world.write("Dockerfile", format!("FROM base\nCOPY {source} /copy\n"));
        assert_eq!(shell(&world, "docker build .").code == 0, is_copied, "{source}");
    }
    for recipe in ["FROM oci:../oci:v1", "FROM base\nCOPY --from=oci:../oci:v1 /etc /copy"] {
        world.write("Dockerfile", recipe);
        shell(&world, "docker build .").exits(1);
    }
}
