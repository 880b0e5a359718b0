//! `export` and `import`.

use super::{ODD_TREE, freeze};
use crate::world::{World, binary, text};

#[test]
fn an_archive_is_the_same_from_any_store_and_tar_unpacks_it() {
    let world = World::new();
    world.host(ODD_TREE);
    let id = freeze(&world);
    world.cli(&["export", &id, "../a.tar"]).ok();
    let other = format!("{} --store ../other", text(&binary()));
    assert_eq!(world.host(&format!("gzip < ../a.tar | {other} import -")), id);
    world.host(&format!("{other} export {id} - | cmp - ../a.tar"));
    world.host("mkdir ../x; tar -C ../x -xf ../a.tar; diff -r --no-dereference . ../x/tree");
    assert_eq!(world.host(&format!("tar -C ../x -c . | {other} import -")), id);
}

#[test]
fn receipts_travel_with_their_candidate_and_with_no_other() {
    let world = World::new();
    world.cli(&["qa", "--", "true"]).ok();
    let id = freeze(&world);
    world.write("../key.pem", world.cli(&["key"]).ok());
    world.cli(&["export", &id, "../a.tar"]).ok();
    world.cli(&["import", "../a.tar", "--store", "../other"]).ok();
    let receipt = world.host("ls ../other/receipts/*/*.json");
    world.cli(&["verify", &receipt, "--key", "../key.pem", "--store", "../other"]).ok();
    world.cli(&["export", &id, "../b.tar", "--store", "../other"]).ok();
    world.host("cmp ../a.tar ../b.tar; touch new");

    world.cli(&["export", &freeze(&world), "../c.tar"]).ok();
    world.host("cd ..; tar -xf a.tar receipts; tar -rf c.tar receipts");
    world.cli(&["import", "../c.tar"]).exits(125).says("not about");
}

#[test]
fn a_changed_or_foreign_archive_is_refused_and_leaves_nothing() {
    let world = World::new();
    world.cli(&["export", &freeze(&world), "../good.tar"]).ok();
    for (spoil, complaint) in [
        ("sed -i 's/a + b/a - b/' bad.tar", "claims sha256:"),
        ("truncate -s 2048 bad.tar", "claims sha256:"),
        ("sed -i 's/\"version\":1/\"version\":2/' bad.tar", "version 2"),
        ("tar --delete -f bad.tar coldroom.json", "has no coldroom.json"),
        ("tar -rf bad.tar app", "it holds app"),
        ("tar -rf bad.tar --xform s,app,tree, app/src/calc.py", "repeated"),
        ("tar -rf bad.tar -P --xform s,.*,tree/../x, outside/canary", "has a `..`"),
        (
            "ln -s outside l; tar -rf bad.tar --xform 's,^l$,tree/l,S;s,^outside,tree/l,S' l outside/canary",
            "not inside a folder",
        ),
        ("seq 999 > bad.tar", "tar file"),
    ] {
        world.host(&format!("cd ..; cp good.tar bad.tar; {spoil}"));
        world.cli(&["import", "../bad.tar", "--store", "../other"]).exits(125).says(complaint);
        assert_eq!(world.host("cd ../other; find . -mindepth 2"), "", "{spoil}");
    }
}
