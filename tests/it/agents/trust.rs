//! A `coldroom.toml` from a cloned repository needs approval to reach beyond its project.

use super::*;

#[test]
fn a_grant_under_home_is_approved_once_and_a_new_one_asks_again() {
    let model = Model::start(|role| vec![answer(role)]);
    let world = project("command", &model, "[sandbox]\nro = ['~/notes']");
    world.write(world.home.join("notes/one"), "");
    world.write(world.home.join("keys/one"), "");
    run_loop(&world).exits(125).says("home/notes").says("--trust");
    assert_eq!(model.requests().len(), 0);

    world.cli(&["loop", "--trust"]).exits(0);
    let config = world.read("coldroom.toml");
    world.write("coldroom.toml", format!("# An edit that asks for nothing.\n{config}"));
    run_loop(&world).exits(0);

    world.write("copy.toml", &config);
    world.cli(&["loop", "-c", "copy.toml"]).exits(125).says("home/notes");
    world.write("coldroom.toml", config.replace("'~/notes'", "'~/notes', '~/keys'"));
    let done = run_loop(&world);
    assert!(!done.exits(125).says("home/keys").stderr.contains("home/notes"));
}

#[test]
fn a_link_in_the_project_does_not_pass_for_the_project() {
    let model = Model::start(|role| vec![answer(role)]);
    let world = project("command", &model, "skills = ['skills']");
    world.write(world.home.join("diary/SKILL.md"), "");
    world.host("mkdir skills; ln -s ~/diary skills/diary");
    run_loop(&world).exits(125).says("home/diary").says("--trust");
}

#[test]
fn a_key_is_not_sent_to_a_stranger_without_approval() {
    let model = Model::start(|role| vec![answer(role)]);
    let world = project("command", &model, "");
    // Nothing is sent, and this name could not resolve anyway.
    world.write("coldroom.toml", world.read("coldroom.toml").replace("127.0.0.1", "model.invalid"));
    run_loop(&world).exits(125).says("send the key in MODEL_KEY to http://model.invalid");
}
