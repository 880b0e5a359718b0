//! `image build`.

mod refusals;

mod needs_busybox {
    mod cache;
    mod containment;
    mod copy;
    mod instructions;
}

use std::ops::{Deref, DerefMut};

use super::fixture::busybox_image;
use crate::world::{Done, World};

/// A world whose workspace is the context.
struct Project {
    world: World,
    /// What the word `base` stands for in a Dockerfile. A digest is much quicker to parse than a name.
    base: String,
}

impl Project {
    fn new() -> Self {
        Self::on(&[])
    }

    /// `layers` are tars that the base has above BusyBox.
    fn on(layers: &[Vec<u8>]) -> Self {
        let world = World::new();
        Self { base: busybox_image(&world, layers), world }
    }

    /// Its base is an image that is not in the store.
    fn without_image() -> Self {
        Self { world: World::new(), base: "sha256:0000".into() }
    }

    fn write_dockerfile(&self, text: &str) {
        self.write("Dockerfile", text.replace("base", &self.base));
    }

    #[track_caller]
    fn build(&self, dockerfile: &str, flags: &[&str]) -> Done {
        self.write_dockerfile(dockerfile);
        self.cli(&[&["image", "build", "."], flags].concat())
    }

    /// What a script prints in an image.
    #[track_caller]
    fn look(&self, image: &str, script: &str) -> String {
        super::fixture::machine(self, image, &[]).exec(&[], script).ok()
    }

    #[track_caller]
    fn build_and_look(&self, dockerfile: &str, script: &str) -> String {
        self.look(&self.build(dockerfile, &[]).ok(), script)
    }
}

impl Deref for Project {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

impl DerefMut for Project {
    fn deref_mut(&mut self) -> &mut World {
        &mut self.world
    }
}

mod needs_root {
    mod needs_uidmap {
        mod needs_busybox {
            #[test]
            #[ignore]
            fn files_are_copied_for_a_user_with_a_range_of_ids() {
                crate::machines::fixture::again_with_a_range(&["build::needs_busybox::copy::"]);
            }
        }
    }
}
