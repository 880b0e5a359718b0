//! Files of a machine's users, as each kind of caller keeps them.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};

use coldroom_jail::{Ownership, Steward, User};

use crate::world::*;

const AGENT: User = User { uid: 1000, gid: 1001 };

#[test]
fn a_steward_reads_what_any_owner_has_shut_and_gc_removes_it() {
    let world = World::new();
    world.cli(&["freeze"]).ok();
    let left = world.store.join("tmp/left");
    let secret = world.write(left.join("deep/".repeat(300)).join("secret"), "kept");
    let steward = Steward::new().unwrap();
    let shut = |ownership: Ownership| {
        for path in secret.ancestors().take_while(|path| *path != left) {
            let owner = ownership.to_disk(AGENT);
            chown(path, owner.map(|user| user.uid), owner.map(|user| user.gid)).unwrap();
            fs::set_permissions(path, Permissions::from_mode(0o000)).unwrap();
        }
    };
    steward.act(shut).unwrap();
    assert_eq!(fs::read(&secret).is_ok(), is_root());

    let look = |ownership: Ownership| {
        let found = fs::metadata(&secret).unwrap();
        let owner = ownership.from_disk(User { uid: found.uid(), gid: found.gid() });
        (fs::read_to_string(&secret).unwrap(), owner == AGENT)
    };
    let has_ids = !matches!(steward.ownership(), Ownership::Single { .. });
    assert_eq!(steward.act(look).unwrap(), ("kept".into(), has_ids));

    world.host(&format!("touch -d 2020-01-01 {}", text(&left)));
    world.cli(&["gc"]).ok();
    assert!(!left.exists());
}

mod needs_root {
    mod needs_uidmap {
        #[test]
        #[ignore]
        fn a_user_with_a_range_of_ids_keeps_owners_too() {
            crate::machines::fixture::again_with_a_range(&["machines::owners::"]);
        }
    }
}
