//! What a build of release 0.1.0 left, in `first-release.tar.gz`: a store with an image of two layers,
//! what `image list` printed of it, and the results of an `eval`, less their receipts, with its tasks.

use serde_json::{Value, json};

use crate::world::{World, fixtures, text};

fn first_release() -> World {
    let world = World::new();
    let archive = fixtures().join("released/first-release.tar.gz");
    world.host(&format!("tar --no-same-owner -C .. -xpzf {}", text(&archive)));
    world
}

#[test]
fn an_image_that_the_first_release_pulled_is_listed_as_it_was_and_can_be_a_base() {
    let world = first_release();
    world.cli(&["gc"]).ok();
    let then = world.read("../list.json").replace("/tmp/release/store", text(&world.store));
    let then: Value = serde_json::from_str(&then).unwrap();
    let now = world.cli(&["image", "list", "--json"]).json();
    for (key, value) in then["images"][0].as_object().unwrap() {
        assert_eq!(now["images"][0][key], *value, "{key}");
    }

    let digest = then["images"][0]["digest"].as_str().unwrap();
    world.write("Dockerfile", format!("FROM {digest}\nCOPY src /src\n"));
    let built = world.cli(&["image", "build", "."]).ok();
    world.cli(&["image", "rm", digest]).ok();
    let image = &world.cli(&["image", "list", "--json"]).json()["images"][0];
    assert_eq!((&image["digest"], &image["env"]["GREETING"]), (&json!(built), &json!("first")));
    let look =
        "echo $(ls etc src; cat etc/link; stat -c %a etc; test etc/kept -ef etc/twin && echo 1)";
    let found = world.host(&format!("cd {}; {look}", image["root"].as_str().unwrap()));
    assert_eq!(found, "etc: kept link twin src: calc.py kept 750 1");
}

mod needs_busybox {
    use super::*;
    use crate::machines::fixture::busybox_image;

    /// The agent writes in the workdir and in /etc, and a task passes if it meets only the first.
    #[test]
    #[ignore]
    fn a_matrix_of_the_first_release_goes_on_under_its_rules_and_needs_no_approval() {
        let world = first_release();
        busybox_image(&world, &[]);
        let eval = |flags: &[&str]| {
            let usual =
                ["eval", "tasks", "--json", "--modes=vanilla", "--image=image=oci:../oci:v1"];
            world.cli(&[&usual, flags].concat())
        };
        let each = |summary: &Value, key: &str| crate::hoh::script::each(&summary["results"], key);
        let before = world.cli(&["eval", "../out", "--summary", "--json"]).json();
        for repeats in [2, 3] {
            let done = eval(&["--out=../out", "--resume", &format!("--repeats={repeats}")]);
            let summary = done.says("0.1.0 began").says("cells to run: 2").json();
            assert_eq!(each(&summary, "rewards"), json!(vec![[1.0]; 2 * repeats]));
            let runs = each(&summary, "run");
            let is_kept = |run| runs.as_array().unwrap().contains(run);
            assert!(each(&before, "run").as_array().unwrap().iter().all(is_kept));
        }
        eval(&["--out=../out", "--resume", "--loops=2"]).exits(125).says("or budget");
        // The control: a new matrix carries the whole machine.
        assert_eq!(each(&eval(&["--out=../new"]).json(), "rewards"), json!([[1.0], [0.0]]));
    }
}
