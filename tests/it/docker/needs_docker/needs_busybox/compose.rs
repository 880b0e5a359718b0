//! `docker compose`.

use crate::docker::fixture::{Server, shell, world};

const PROJECT: &str = r#"
services:
  web:
    build: web
    ports: ["80"]
    volumes: ["pages:/srv"]
    healthcheck:
      test: ["CMD", "wget", "-qO-", "localhost"]
      interval: 100ms
      retries: 200
  reader:
    image: base
    command: sh -c 'wget -qO- web; exec sleep 600'
    depends_on:
      web: {condition: service_healthy}
volumes:
  pages:
"#;

#[test]
#[ignore]
fn two_services_with_a_build_and_a_health_check_come_up_and_go() {
    let world = world();
    let _server = Server::start(&world, &[]);
    world.write("compose.yaml", PROJECT);
    // It is slow to listen, so a reader that did not wait would get nothing.
    let recipe =
        "FROM base\nRUN echo built > /srv/index.html\nCMD sleep 1; exec httpd -f -h /srv\n";
    world.write("web/Dockerfile", recipe);
    world.host("docker compose up --wait");
    assert!(
        world.host("docker compose ps --format '{{.Service}} {{.Health}}'").contains("web healthy")
    );
    assert_eq!(world.host("docker compose logs --no-log-prefix reader"), "built");
    world.host(
        "docker compose cp src/calc.py web:/srv; docker compose exec web test -e /srv/calc.py",
    );
    assert_eq!(world.host("curl -s $(docker compose port web 80)"), "built");
    shell(&world, "docker compose run --rm reader sh -c 'exit 5'").exits(5);
    world.host("docker compose down --volumes --rmi local");
    let left = "docker ps -aq; docker volume ls -q; docker network ls -qf name=app; docker images -q app-web";
    assert_eq!(world.host(left), "");
}
