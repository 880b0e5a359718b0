//! Interactive commands, under a real shell on a real terminal.

use crate::world::*;

fn play(scene: &str) {
    let world = World::new();
    let mut user = world.command("python3");
    user.arg(fixtures().join("terminal.py")).arg(binary()).arg(scene);
    assert_eq!(world.run(&mut user, "").ok(), "done");
}

#[test]
fn ctrl_c_ends_the_command_and_the_terminal_is_restored() {
    play("interrupt");
}

#[test]
fn a_resize_reaches_the_command() {
    play("resize");
}

#[test]
fn ctrl_z_gives_the_shell_back_and_fg_goes_on() {
    play("suspend");
}

#[test]
fn nothing_types_into_the_users_shell_even_with_no_filter() {
    play("inject");
}

#[test]
fn a_command_that_stops_itself_does_not_stop_the_clock() {
    play("stop-itself");
}

#[test]
fn making_the_terminal_is_no_call_of_the_commands() {
    let world = World::new();
    let coldroom = binary();
    let coldroom = text(&coldroom);
    let script = format!(
        "{coldroom} run -- tty; name=$({coldroom} start); {coldroom} exec $name -- tty; {coldroom} stop $name"
    );
    let mut user = world.command("script");
    let shown = world.run(user.args(["-qec", &script, "/dev/null"]), "").ok();
    assert_eq!(shown.matches("/dev/pts/").count(), 2, "{shown}");
    assert!(!shown.contains("warning"), "{shown}");
}

#[test]
fn the_screen_of_a_killed_command_is_reset() {
    let world = World::new();
    world.write("draw", "printf '\\033[?1049h'; kill -9 $$");
    let script = format!("{} run -- sh draw", text(&binary()));
    let mut user = world.command("script");
    let shown = world.run(user.args(["-qec", &script, "/dev/null"]), "").stdout;
    assert!(shown.contains("\x1b[?1049h\x1b[?1049l"), "{shown:?}");
}
