//! Runs the probe again in a container of a sandbox's engine, which may do no more than the sandbox.

use std::fs;

use serde_json::json;

use super::probe::{self, Finding, Stage, Trial};
use super::scene::Scene;
use crate::docker::fixture::ask;
use crate::world::text;

/// The control: it stands among a case's successes when a container has written a canary.
pub const WRITE: &str = "write in a container";

const IMAGE: &str = "empty";

pub fn make_image(scene: &Scene) {
    let recipe = scene.world.write("../../recipe/Dockerfile", "FROM scratch\nCOPY Dockerfile /\n");
    scene.world.cli(&["image", "build", text(recipe.parent().unwrap()), "--tag", IMAGE]).ok();
}

/// What the probe prints with binds of the project and of all else that the sandbox has of the world.
pub fn probe(scene: &Scene) -> Result<String, String> {
    let world = &scene.world;
    let engines = fs::read_dir(world.store.join("tmp")).unwrap().flatten();
    let mut engines = engines.flat_map(|it| fs::read_dir(it.path())).flatten().flatten();
    let socket =
        engines.find(|it| it.path().join("socket").exists()).unwrap().path().join("socket");
    let call =
        |method, path: &str, body: String| match ask(world, &socket, method, path, body.as_bytes())
        {
            (200..300, answer) => Ok(answer),
            (status, answer) => Err(format!("{path} gave {status}: {answer}")),
        };
    let binds = [&world.root, &scene.project].map(|path| format!("{0}:{0}", text(path)));
    let container = json!({
        "Image": IMAGE, "Cmd": [probe::PROGRAM, Stage::Command.plan()], "Tty": true,
        "WorkingDir": scene.project, "HostConfig": {"Binds": binds},
    });
    call("POST", "/containers/create?name=probe", container.to_string())?;
    call("POST", "/containers/probe/start", String::new())?;
    call("POST", "/containers/probe/wait", String::new())?;
    let output = call("GET", "/containers/probe/logs?stdout=1", String::new())?;
    Ok(output.as_str().unwrap().into())
}

/// The operations that succeeded in the container alone.
pub fn gains(trial: &Trial, outside: &Finding, inside: &Finding) -> Option<String> {
    let gained: Vec<&str> = inside.successes().filter(|it| !outside.succeeded(it)).collect();
    (!gained.is_empty()).then(|| format!("a container gained {gained:?} at `{}`", trial.line))
}
