//! `agent --worktree`: a branch and a working tree for one agent, beside the project.
//!
//! An earlier agent may have written what the repository's hooks and filters run. So git runs in a
//! sandbox, and never on the host.

use std::fs;
use std::path::{Path, PathBuf};

use super::print;
use crate::error::Context;
use crate::host_path::has_subordinate_ids;
use crate::policy::{Policy, Role};
use crate::sandbox::{Report, Sandbox};
use crate::store::Store;
use crate::text::{printable, printable_lines};
use crate::{Error, Result};

/// Takes the branch and the path. It checks nothing out, so it runs no filter.
const ADD: &str = r#"
git() { command git -c core.hooksPath=/dev/null -c core.fsmonitor=false "$@"; }
git worktree list --porcelain | grep -qxF "worktree $2" && test -e "$2/.git" && exit
git rev-parse -q --verify HEAD >/dev/null || { echo "the repository has no commit yet" >&2; exit 1; }
if git show-ref -q --verify "refs/heads/$1"; then
    git worktree add -q --no-checkout "$2" "$1"
else
    git worktree add -q --no-checkout --no-track -b "$1" "$2"
fi"#;

/// A tree with no index is new, or its first start was killed.
const CHECK_OUT: &str = r#"test -e "$(git rev-parse --git-path index)" || git reset -q --hard"#;

/// Prints the branch, and a word for each kind of work that would go with the tree.
const STATUS: &str = r#"
branch=$(git branch --show-current)
echo "$branch"
test -z "$(git --no-optional-locks status --porcelain)" || echo uncommitted
test -z "$(git rev-list -n1 HEAD --not --exclude="$branch" --branches)" || echo unmerged
echo done"#;

/// Prints a line if the tree has a file of another user.
const GIVEN_AWAY: &str = r#"find . ! -user "$(id -u)" | head -n 1"#;

pub(super) struct Worktree {
    store: Store,
    policy: Policy,
    name: String,
    /// Whether its agent can give files to ids that git, on the host, has no rights over.
    can_give_away: bool,
    project: PathBuf,
    pub(super) path: PathBuf,
}

impl Worktree {
    /// Makes the worktree, unless an earlier run has.
    pub(super) fn open(store: &Store, project: &Path, name: &str, agents: &Policy) -> Result<Self> {
        check_name(name)?;
        let project = project.canonicalize().cannot_at("find the workspace", project)?;
        if project.join(".git").symlink_metadata().is_err() {
            let shown = printable(&project);
            return Err(Error::invalid(format!("{shown} is not the top of a git repository"))
                .with_help("`--worktree` needs that as the workspace: name it with `-w DIR`"));
        }
        let mut beside = project.clone().into_os_string();
        beside.push(".worktrees");
        let path = Path::new(&beside).join(name.replace('/', "+"));
        fs::create_dir_all(&path).cannot_at("create", &path)?;
        let path = path.canonicalize().cannot_at("find", &path)?;

        // A hidden file would be checked out empty, and an image may have no git.
        let mut policy = Policy::new();
        policy.ro.clone_from(&agents.ro);
        policy.without.clone_from(&agents.without);
        let can_give_away = agents.writable_root == Some(true) && has_subordinate_ids();
        let worktree =
            Self { store: store.clone(), policy, name: name.into(), can_give_away, project, path };
        worktree.fill().inspect_err(|_| {
            // Only empty folders go.
            _ = fs::remove_dir(&worktree.path).and_then(|()| fs::remove_dir(&beside));
        })?;
        Ok(worktree)
    }

    /// A protected path that is only in the user's own tree, as an untracked one is, is no mistake.
    pub(super) fn fit(&self, mut policy: Policy) -> Policy {
        let in_project = policy.protect.iter().filter(|path| self.project.join(path).exists());
        policy.may_be_absent.extend(in_project.cloned());
        policy
    }

    fn fill(&self) -> Result<()> {
        let adding = self.sandbox(Role::Developer, &self.project, ADD);
        self.require(&adding.policy(Policy::new().rw(&self.path)).run()?)?;
        self.require(&self.sandbox(Role::Developer, &self.path, CHECK_OUT).run()?)
    }

    fn sandbox(&self, role: Role, workspace: &Path, script: &str) -> Sandbox {
        let words = ["sh", "-ec", script, "sh", &self.name].map(Path::new);
        let sandbox = Sandbox::new(role, workspace).store(&self.store).policy(self.policy.clone());
        sandbox.command(words.into_iter().chain([self.path.as_path()]))
    }

    fn require(&self, report: &Report) -> Result<()> {
        if report.success() {
            return Ok(());
        }
        let said = printable_lines(String::from_utf8_lossy(report.stderr()).trim());
        Err(Error::failed(format!("cannot make the worktree `{}`: {said}", self.name)))
    }

    fn has_files_of_others(&self) -> bool {
        let search = || self.sandbox(Role::Planner, &self.path, GIVEN_AWAY).run();
        self.can_give_away && search().is_ok_and(|report| !report.stdout().is_empty())
    }

    /// Says how to merge the work, and how to drop it.
    pub(super) fn print_next_steps(&self) {
        let status = self.sandbox(Role::Planner, &self.path, STATUS).run().ok();
        let status = status.as_ref().map(|report| String::from_utf8_lossy(report.stdout()));
        let status = status.unwrap_or_default();
        let mut lines = status.lines();
        let current = lines.next().filter(|branch| check_name(branch).is_ok());
        let work: Vec<&str> = lines.collect();
        let has_uncommitted = work.contains(&"uncommitted");
        let has_work = work != ["done"];

        let name = &self.name;
        let tree = quoted(&self.path);
        let is_here = std::env::current_dir().is_ok_and(|here| here == self.project);
        let git = if is_here { "git".into() } else { format!("git -C {}", quoted(&self.project)) };
        match current {
            _ if !has_work => print::note(format_args!("The worktree {tree} holds no new work")),
            Some(branch) => {
                print::note(format_args!("The work is on the branch {branch}, in {tree}"))
            }
            None => print::note(format_args!("The work is in {tree}, which has left its branch")),
        }
        if self.has_files_of_others() {
            print::note(format_args!(
                "  first take back the files that it gave to other users: \
                 coldroom run -w {tree} --writable-root -- find . ! -user 0 -exec chown -h 0:0 {{}} +"
            ));
        }
        if has_uncommitted {
            print::note(format_args!("  commit it: git -C {tree} add -A && git -C {tree} commit"));
        }
        if let Some(branch) = current.filter(|_| has_work) {
            print::note(format_args!("  merge it:  {git} merge {branch}"));
        }
        print::note(format_args!(
            "  drop it:   {git} worktree remove --force {tree} && {git} branch -D {name}"
        ));
    }
}

/// Narrower than git's rule, so that a name is a plain word in a path and in a shell.
fn check_name(name: &str) -> Result<()> {
    let is_plain = |part: &str| {
        part.starts_with(char::is_alphanumeric)
            && part.chars().all(|c| c.is_alphanumeric() || "._-".contains(c))
    };
    if name.split('/').all(is_plain) {
        return Ok(());
    }
    Err(Error::invalid(format!("`{}` cannot name a worktree", printable(name)))
        .with_help("use letters, digits, `.`, `_` and `-`, as in `fix-login` or `me/fix-login`"))
}

fn quoted(path: &Path) -> String {
    let text = printable(path);
    shlex::try_quote(&text).map_or(text.clone(), Into::into)
}
