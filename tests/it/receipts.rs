//! A verdict can be checked by someone who has only the receipt and the public key.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE, BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::{Value, json};

use crate::world::{DEVELOPER, ROLES, TESTER, World, text};

const RECEIPT: &str = "../receipt.json";

/// Runs a Tester, and gives the statement in its receipt.
fn statement(world: &World, script: &str) -> Value {
    world.run(&mut world.sandbox(TESTER, &["--receipt", RECEIPT], script), "");
    world.cli(&["verify", RECEIPT, "--json"]).exits(0).json()["statement"].take()
}

fn last_run(world: &World) -> String {
    let runs = world.cli(&["audit", "--json"]).ok();
    let run: Value = serde_json::from_str(runs.lines().last().unwrap()).unwrap();
    run["dir"].as_str().unwrap().into()
}

#[test]
fn a_receipt_binds_the_candidate_the_policy_the_command_and_what_came_of_it() {
    let world = World::new();
    let script = "echo out; echo err >&2; rm -f src/calc.py 2>/dev/null || exit 3";
    let statement = statement(&world, script);
    let candidate = world.cli(&["freeze"]).ok();
    let predicate = &statement["predicate"];
    assert_eq!(statement["subject"][0]["digest"]["sha256"], candidate["sha256:".len()..]);
    assert_eq!(predicate["command"], json!(["sh", "-ec", script]));
    assert_eq!(predicate["policy"]["role"], "tester");
    let report = &predicate["report"];
    assert_eq!([&report["hash_before"], &report["hash_after"]], [&json!(candidate); 2]);
    assert_eq!((&report["verdict"], &report["outcome"]["code"]), (&json!("fail"), &json!(3)));
    assert_eq!(report["enforced"]["seccomp"], true);
    let log = format!("cat {}/violations.jsonl", last_run(&world));
    assert!(world.host(&log).contains("calc.py"));
    for (name, source) in [("stdout", "echo out"), ("stderr", "echo err"), ("violations", &log)] {
        let digest = world.host(&format!("{source} | sha256sum | cut -c -64"));
        assert_eq!(predicate["digests"][name], format!("sha256:{digest}"), "{name}");
    }
}

#[test]
fn a_receipt_and_a_run_verify_elsewhere_with_the_public_key_alone() {
    let world = World::new();
    let elsewhere = World::new();
    statement(&world, "true");
    elsewhere.write(RECEIPT, world.read(RECEIPT));
    elsewhere.host(&format!("cp -r {} run", last_run(&world)));
    // As a mail program or an editor on Windows would leave it.
    let key = world.cli(&["key"]).ok().replace('\n', " \r\n");
    elsewhere.write("key.pem", format!("\u{feff}\r\n{key}\r\n\r\n"));
    for subject in [RECEIPT, "run"] {
        assert!(elsewhere.cli(&["verify", subject, "--key", "key.pem"]).ok().contains("intact"));
        elsewhere.cli(&["verify", subject]).exits(125).says("--key FILE");
    }
    assert!(!elsewhere.store.exists());
    elsewhere.cli(&["key"]).ok();
    elsewhere.cli(&["verify", RECEIPT]).exits(1).says("is not signed with the key");
    elsewhere
        .cli(&["verify", RECEIPT, "--key", RECEIPT])
        .exits(125)
        .says("not an Ed25519 public key");
}

#[test]
fn a_failure_cannot_be_made_a_pass() {
    let world = World::new();
    statement(&world, "false");
    let mut envelope: Value = serde_json::from_str(&world.read(RECEIPT)).unwrap();
    world.write(RECEIPT, format!("{envelope:#}\n"));
    assert!(world.cli(&["verify", RECEIPT]).ok().contains("verdict    fail"));

    let payload = BASE64_STANDARD.decode(envelope["payload"].as_str().unwrap()).unwrap();
    let forged = String::from_utf8(payload).unwrap().replace("\"fail\"", "\"pass\"");
    envelope["payload"] = BASE64_STANDARD.encode(forged).into();
    world.write(RECEIPT, envelope.to_string());
    world.cli(&["verify", RECEIPT]).exits(1).says("changed after it was signed");
    assert_eq!(world.cli(&["verify", RECEIPT, "--json"]).exits(1).json()["intact"], false);
}

/// By protocol.md of secure-systems-lab/dsse: `keyid` is an optional hint, and either base64 will do.
#[test]
fn an_envelope_verifies_in_each_form_that_dsse_allows() {
    let world = World::new();
    // At any offset, these signs differ between the two alphabets.
    let signed = statement(&world, "true '???>>>'");
    let original: Value = serde_json::from_str(&world.read(RECEIPT)).unwrap();
    let bytes = |field: &Value| BASE64_STANDARD.decode(field.as_str().unwrap()).unwrap();
    let payload = bytes(&original["payload"]);
    let sig = bytes(&original["signatures"][0]["sig"]);
    let verify = |payload: String, signatures: Value| {
        let kind = &original["payloadType"];
        let envelope = json!({"payloadType": kind, "payload": payload, "signatures": signatures});
        world.write(RECEIPT, envelope.to_string());
        world.cli(&["verify", RECEIPT, "--json"])
    };
    assert!(BASE64_URL_SAFE.encode(&payload).contains(['-', '_']));
    for base64 in [BASE64_STANDARD, BASE64_URL_SAFE, BASE64_URL_SAFE_NO_PAD] {
        let sig = base64.encode(&sig);
        let other = json!({"sig": base64.encode([0; 64])});
        for signatures in [
            json!([{"sig": sig}]),
            json!([{"sig": sig, "keyid": ""}]),
            json!([other, {"sig": sig, "keyid": "another tool's name"}]),
        ] {
            let done = verify(base64.encode(&payload), signatures.clone());
            assert_eq!(done.exits(0).json()["statement"], signed);
            let changed = [&payload[..], b" "].concat();
            verify(base64.encode(changed), signatures).exits(1);
        }
        for signatures in [json!([]), json!([other]), json!(vec![json!({"sig": sig}); 17])] {
            verify(base64.encode(&payload), signatures).exits(1);
        }
    }
}

#[test]
fn the_key_is_made_once_is_private_and_is_in_no_sandbox() {
    let world = World::new();
    let racing = [(); 4].map(|()| world.spawn(&mut world.coldroom(&["key"])));
    let keys = racing.map(|running| running.finish("").ok());
    assert!(keys.iter().all(|key| *key == keys[0] && key.contains("BEGIN PUBLIC KEY")));

    let private = world.store.join("keys/signing.pem");
    let read = format!("cat {}", text(&private));
    assert!(world.host(&read).contains("PRIVATE KEY"));
    assert!(ROLES.iter().all(|role| !world.can(role, &[], &read)));
    assert_eq!(private.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    fs::set_permissions(&private, fs::Permissions::from_mode(0o644)).unwrap();
    world.cli(&["key"]).exits(125).says("chmod 600");
}

#[test]
fn verify_tells_a_killed_run_from_a_finished_one_and_from_a_shortened_one() {
    let world = World::new();
    let script = "mkdir /usr/x 2>/dev/null || read _";
    let running = world.spawn(&mut world.sandbox(DEVELOPER, &[], script));
    let says = |words| world.cli(&["verify", "last"]).stdout.contains(words);
    assert!(crate::world::soon(|| says("still running")));
    drop(running);
    assert!(crate::world::soon(|| says("interrupted")));

    world.sh(TESTER, &[], "true");
    assert!(says("and finished"));
    world.host(&format!("sed -i '$d' {}/journal.jsonl", last_run(&world)));
    world.cli(&["verify", "last"]).exits(1).says("record 2 of 2 in journal.jsonl is missing");
}

#[test]
fn verify_names_a_damaged_file_of_a_candidate() {
    let world = World::new();
    let id = world.cli(&["freeze"]).ok();
    assert!(world.cli(&["verify", &id[7..19]]).ok().contains(&id));
    world.host(
        "for f in $(grep -rl 'a + b' ../store); do chmod u+w $f; sed -i 's/a + b/a - b/' $f; done",
    );
    world.cli(&["verify", &id]).exits(1).says("src/calc.py");
    world.cli(&["verify", "absent.json"]).exits(125).says("no file");
}

mod needs_openssl {
    use super::*;

    /// The script is the one that the manual gives.
    #[test]
    #[ignore]
    fn a_receipt_verifies_without_coldroom() {
        let world = World::new();
        let manual = include_str!("../../docs/receipts.md");
        let (_, section) = manual.split_once("## Without Coldroom").unwrap();
        let script = section.split("```").nth(1).unwrap().strip_prefix("sh").unwrap();
        world.sh(TESTER, &["--receipt", "receipt.json"], "true");
        world.write("coldroom.pub", world.cli(&["key"]).stdout);
        assert!(world.host(script).contains("Signature Verified Successfully"));
    }
}
