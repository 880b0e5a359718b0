//! The one walk that resolves `..` and symlinks, over any tree that can say what is at a path.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use rustix::io::Errno;

/// As many as the kernel follows.
const MOST_LINKS: usize = 40;

/// What a path is resolved in: the host, a blueprint's mounts, or a running sandbox.
pub(crate) trait Tree {
    /// Looks at `path`, which has no symlink before its last name. `rest` comes after that name.
    fn enter(&mut self, path: &Path, rest: &Rest) -> io::Result<Step>;

    /// The walk meets `..`. Only a tree that keeps its own position needs to know.
    fn go_up(&mut self) -> io::Result<()> {
        Ok(())
    }

    /// The walk starts again at `/`.
    fn go_to_root(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// How the walk goes on after a name.
pub(crate) enum Step {
    Continue,
    /// The name is a symlink with this text.
    Follow(PathBuf),
    /// The rest, which must hold no `..`, is taken as it is written.
    Stop,
}

/// The names that are still to be walked, last first. `/` counts as one.
pub(crate) struct Rest(Vec<OsString>);

impl Rest {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn goes_up(&self) -> bool {
        self.0.iter().any(|name| name == "..")
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &OsString> {
        self.0.iter().rev()
    }

    fn prepend(&mut self, path: &Path) {
        self.0.extend(path.iter().rev().filter(|name| *name != ".").map(OsString::from));
    }
}

pub(crate) struct Resolution {
    pub(crate) real: PathBuf,
    /// The real path of each symlink that was followed, with its text.
    pub(crate) links: Vec<(PathBuf, PathBuf)>,
}

/// A relative `path` begins at `start`, which is a real path.
pub(crate) fn resolve(tree: &mut impl Tree, start: PathBuf, path: &Path) -> io::Result<Resolution> {
    let mut real = start;
    let mut links = Vec::new();
    let mut rest = Rest(Vec::new());
    rest.prepend(path);
    while let Some(name) = rest.0.pop() {
        if name == "/" {
            tree.go_to_root()?;
            real = "/".into();
            continue;
        }
        if name == ".." {
            tree.go_up()?;
            real.pop();
            continue;
        }
        real.push(name);
        match tree.enter(&real, &rest)? {
            Step::Continue => {}
            Step::Follow(_) if links.len() == MOST_LINKS => return Err(Errno::LOOP.into()),
            Step::Follow(target) => {
                rest.prepend(&target);
                links.push((real.clone(), target));
                real.pop();
            }
            Step::Stop => {
                real.extend(rest.names());
                break;
            }
        }
    }
    Ok(Resolution { real, links })
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use proptest::prelude::*;

    use crate::host_path::{LastLink, Writable};
    use crate::policy::host::ResolvedPath;

    const PATH: &str = r"/?((a|b|x|y|z|\.\.|\.)/){0,3}(a|b|x|y|z|\.\.)";

    /// Gives where the kernel, a lookup by name and a walk by descriptor find `path`.
    fn three_ways(path: &std::path::Path) -> [Option<std::path::PathBuf>; 3] {
        let located = Writable::here().locate("read", path, LastLink::Follow);
        [
            path.canonicalize().ok(),
            ResolvedPath::of(path).ok().map(|resolved| resolved.real),
            located.ok().map(|located| located.real),
        ]
    }

    #[test]
    fn forty_symlinks_are_followed_and_one_more_is_not() {
        let temp = tempfile::tempdir().unwrap();
        let end = temp.path().canonicalize().unwrap().join("0");
        fs::write(&end, "").unwrap();
        for number in 1..=41 {
            symlink((number - 1).to_string(), end.with_file_name(number.to_string())).unwrap();
        }
        assert_eq!(three_ways(&end.with_file_name("40")), [(); 3].map(|()| Some(end.clone())));
        assert_eq!(three_ways(&end.with_file_name("41")), [None, None, None]);
    }

    proptest! {
        #![proptest_config(crate::policy::seeded())]

        #[test]
        fn a_path_that_exists_leads_where_the_kernel_says(targets in [PATH; 3], paths in [PATH; 20]) {
            let temp = tempfile::tempdir().unwrap();
            let top = temp.path().canonicalize().unwrap();
            let rooted = |path: &str| match path.strip_prefix('/') {
                Some(rest) => top.join(rest),
                None => path.into(),
            };
            for directory in ["a/a", "a/b", "b/a"] {
                fs::create_dir_all(top.join(directory)).unwrap();
            }
            for (link, target) in ["x", "a/y", "b/z"].into_iter().zip(&targets) {
                symlink(rooted(target), top.join(link)).unwrap();
            }
            for path in &paths {
                if let [real @ Some(_), by_name, by_descriptor] = three_ways(&top.join(rooted(path))) {
                    prop_assert_eq!([by_name, by_descriptor], [real.clone(), real]);
                }
            }
        }
    }
}
