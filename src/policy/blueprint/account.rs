//! A user of a sandbox, as its /etc/passwd and /etc/group describe it.

use coldroom_jail::{Groups, User};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Account {
    pub(crate) uid: u32,
    pub(crate) gid: u32,
    /// The supplementary groups: at most [`Groups::MOST`].
    pub(crate) groups: Vec<u32>,
    pub(crate) name: String,
    pub(crate) home: String,
}

impl Account {
    /// Looks up `USER` or `USER:GROUP`, each a name or a number, in the text of the two files. As in
    /// Docker, a number needs no entry, and a named group is the only one. The error is a cause.
    pub(crate) fn find(wanted: &str, users: &str, groups: &str) -> Result<Self, &'static str> {
        let (user, group) = wanted.split_once(':').unwrap_or((wanted, ""));
        let listed = users.lines().find_map(|line| Self::matching(line, user));
        let mut account =
            listed.or_else(|| Self::unlisted(user)).ok_or("the sandbox has none of that name")?;
        let mut groups = groups.lines().filter_map(Group::parse);
        if group.is_empty() {
            let joined =
                groups.filter(|group| group.members.split(',').any(|it| it == account.name));
            let others = joined.map(|group| group.id).filter(|id| *id != account.gid);
            account.groups = [account.gid].into_iter().chain(others).take(Groups::MOST).collect();
        } else {
            let named = groups.find(|listed| listed.name == group).map(|listed| listed.id);
            account.gid =
                named.or(group.parse().ok()).ok_or("the sandbox has no group of that name")?;
            account.groups = vec![account.gid];
        }
        Ok(account)
    }

    pub(crate) fn ids(&self) -> User {
        User { uid: self.uid, gid: self.gid }
    }

    /// The variables that say who a command is.
    pub(crate) fn variables(&self) -> [(&'static str, &str); 3] {
        [("USER", &self.name), ("LOGNAME", &self.name), ("HOME", &self.home)]
    }

    /// A line of /etc/passwd, if it has this name or uid.
    fn matching(line: &str, user: &str) -> Option<Self> {
        let fields: Vec<&str> = line.split(':').collect();
        let [name, _, uid, gid, _, home, _] = fields[..] else { return None };
        if name != user && uid != user {
            return None;
        }
        let home = if home.is_empty() { "/" } else { home };
        Some(Self {
            uid: uid.parse().ok()?,
            gid: gid.parse().ok()?,
            groups: Vec::new(),
            name: name.into(),
            home: home.into(),
        })
    }

    fn unlisted(user: &str) -> Option<Self> {
        let uid = if user == "root" { 0 } else { user.parse().ok()? };
        let (name, home) = if uid == 0 { ("root", "/root") } else { (user, "/") };
        Some(Self { uid, gid: 0, groups: Vec::new(), name: name.into(), home: home.into() })
    }
}

struct Group<'a> {
    name: &'a str,
    id: u32,
    members: &'a str,
}

impl<'a> Group<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let fields: Vec<&str> = line.split(':').collect();
        let [name, _, id, members] = fields[..] else { return None };
        Some(Self { name, id: id.parse().ok()?, members })
    }
}

/// See [`crate::fuzz`]. The first line is the user, and the rest serves as both files.
#[cfg(any(test, fuzzing))]
pub(crate) fn fuzz(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let (wanted, files) = text.split_once('\n').unwrap_or(("a", &text));
    let Ok(account) = Account::find(wanted, files, files) else { return };
    assert!(account.groups.len() <= Groups::MOST);
    assert_eq!(account.groups[0], account.gid);
    assert!(!account.home.is_empty());
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const USERS: &str = "# note\r\n\nroot:x:0:0::/root:/bin/sh\r\nann:x:1000:100::/home/ann:\r\n";
    const GROUPS: &str = "users:x:100:ann\r\nsudo:x:27:bob,ann\r\nanna:x:5:anna\n";

    fn find(wanted: &str) -> Result<(u32, u32, Vec<u32>), &'static str> {
        Account::find(wanted, USERS, GROUPS).map(|it| (it.uid, it.gid, it.groups))
    }

    #[test]
    fn each_spelling_of_a_user_gives_what_docker_gives() {
        assert_eq!(find("ann"), Ok((1000, 100, vec![100, 27])));
        assert_eq!(find("1000"), find("ann"));
        assert_eq!(find("ann:sudo"), Ok((1000, 27, vec![27])));
        assert_eq!(find("7:8"), Ok((7, 8, vec![8])));
        assert_eq!(find("7"), Ok((7, 0, vec![0])));
        assert!(find("bob").is_err() && find("ann:staff").is_err() && find("").is_err());
        assert_eq!(Account::find("root", "", "").unwrap().home, "/root");
    }

    proptest! {
        #![proptest_config(crate::policy::seeded())]

        #[test]
        fn any_files_give_a_bounded_list_that_starts_with_the_primary_group(
            users in "(a:x:[0-9]:[0-9]::/:\n|[a0:,\n]){0,20}",
            groups in "(g:x:[0-9]{1,3}:a\n|[a0:,\n]){0,200}",
        ) {
            fuzz(format!("a\n{users}\n{groups}").as_bytes());
        }
    }
}
