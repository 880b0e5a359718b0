//! A project's `coldroom.toml` may come from a cloned repository. What it asks for beyond the
//! project needs the user's approval, once.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, IsTerminal, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use super::provider::Endpoint;
use super::{Agent, login};
use crate::error::Context;
use crate::policy::Policy;
use crate::policy::host::ResolvedPath;
use crate::policy::host::overlap;
use crate::store::Store;
use crate::text::printable;
use crate::{Error, Result};

/// How the keys of two approvals begin. Whoever has approved the second has approved the first.
const USE_LOGIN: &str = "let the agent use your";
const SHOW_LOGIN: &str = "show the agent your";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Consent {
    /// The user passed `--trust`.
    Given,
    /// Ask at the terminal, and refuse if there is none.
    Ask,
}

/// Goes on only if all that `file` asks for is harmless or approved. An approval is for one
/// request of one file, so an edit that asks for nothing new needs none.
pub(crate) fn require(
    store: &Store,
    file: &Path,
    roles: &[(&Agent, &Policy)],
    workspace: Option<&Path>,
    consent: Consent,
) -> Result<()> {
    // Not through a last link: the paths in the file start where it was named.
    let named = std::path::absolute(file).cannot_at("find", file)?;
    let folder = real(named.parent().unwrap_or(&named))?;
    let file = folder.join(named.file_name().unwrap_or_default());
    let home = std::env::home_dir().map(|home| real(&home)).transpose()?;
    let approvals = crate::store::layout::approvals(store.path());
    let record = |request: &str| {
        let digest = Sha256::digest([file.as_os_str().as_bytes(), request.as_bytes()].join(&0));
        approvals.join(hex::encode(digest))
    };

    let mut requests =
        ConfigScope { file: file.clone(), folder, home }.requests(roles, workspace)?;
    requests.retain(|request| {
        let wider = request.strip_prefix(USE_LOGIN).map(|rest| format!("{SHOW_LOGIN}{rest}"));
        !wider.iter().chain([request]).any(|key| record(key).exists())
    });
    if requests.is_empty() {
        return Ok(());
    }
    let list: String = requests.iter().map(|request| format!("\n  {request}")).collect();
    let asks = format!("{} asks to:{list}", printable(&file));
    if consent == Consent::Ask && !confirm(&asks).cannot("ask for approval")? {
        return Err(Error::refused(asks)
            .with_help("if you trust the file, approve this at a terminal, or pass `--trust`"));
    }
    fs::create_dir_all(&approvals).cannot_at("create", &approvals)?;
    requests.iter().try_for_each(|request| {
        let approval = serde_json::json!({"version": 1, "file": printable(&file), "to": request});
        fs::write(record(request), format!("{approval}\n")).cannot_at("write in", &approvals)
    })
}

fn confirm(asks: &str) -> io::Result<bool> {
    if !io::stdin().is_terminal() || !io::stderr().is_terminal() {
        return Ok(false);
    }
    write!(io::stderr(), "{asks}\nAllow this, now and in later runs? [y/N] ")?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}

fn real(path: &Path) -> Result<PathBuf> {
    Ok(ResolvedPath::of(path).cannot_at("find", path)?.real)
}

enum Permission {
    Read(PathBuf),
    Write(PathBuf),
    Device(PathBuf),
    Socket(PathBuf),
    LocalImage(PathBuf),
    /// One that always needs approval, in words.
    Other(String),
}

fn of_agent(agent: &Agent) -> Result<Vec<Permission>> {
    // Without `..`, so that a new key does not compile until it is considered here.
    let Agent {
        harness,
        // `Endpoint` reads these.
        base_url: _,
        api_key_env: _,
        replaces_credential: _,
        prefers_host_cli: _,
        token_command: _,
        writable: _,
        api: _,
        cloud: _,
        login: _,
        // `current_skills` reads these.
        skills: _,
        pinned_skills: _,
        // These run inside the role's sandbox.
        command: _,
        mcp: _,
        // These only shape the calls.
        model: _,
        reasoning_effort: _,
        vision: _,
        context_tokens: _,
        retries: _,
        max_requests: _,
        stall_timeout: _,
        idle_timeout: _,
    } = agent;
    let mut requests: Vec<_> =
        agent.current_skills()?.into_values().map(Permission::Read).collect();
    // A role that is never called need have no agent.
    let endpoint = if harness.is_some() { Endpoint::of(agent)? } else { None };
    if let Some(endpoint) = endpoint {
        let server = endpoint.url.origin().ascii_serialization() + endpoint.url.path();
        if let Some(command) = &endpoint.token_command {
            let request = format!("run {command} on the host, and send its output to {server}");
            requests.push(Permission::Other(request));
        } else if endpoint.sends_key_to_third_party() {
            let key = endpoint.key_env.unwrap_or_default();
            requests.push(Permission::Other(format!("send the key in {key} to {server}")));
        }
    }
    if agent.logs_in() {
        let harness = agent.driver()?.harness;
        let verb = if login::exposure(agent).is_some() { SHOW_LOGIN } else { USE_LOGIN };
        requests.push(Permission::Other(format!("{verb} {harness} login")));
    }
    Ok(requests)
}

macro_rules! define_of_policy {
    ($($(#[$doc:meta])+ $limit:ident: $stored:ty, $plain:ty, $value_name:literal;)+) => {
        fn of_policy(policy: &Policy) -> Vec<Permission> {
            // Without `..`, so that a new key does not compile until it is considered here.
            let Policy {
                ro,
                rw,
                device,
                gpu,
                env,
                allow_hosts,
                secrets,
                host_ports,
                publish,
                network,
                network_aliases,
                sockets,
                ssh_agent,
                docker,
                image,
                // The spec is among these, and it is read into every prompt.
                protected_files,
                // These only take away.
                hide: _,
                protect: _,
                may_be_absent: _,
                $($limit: _,)+
                // These stay within the project, or within the sandbox.
                scratch: _,
                exclude: _,
                include: _,
                workdir: _,
                writable_root: _,
                build: _,
                overlay: _,
                test_files: _,
                source_files: _,
                trial_budget: _,
                // These grant nothing.
                version: _,
                role: _,
                audit: _,
                trace: _,
                checkpoint: _,
                docker_lenient: _,
                locations: _,
                // No file can set these.
                without: _,
                force: _,
                held_secrets: _,
                sandbox_name: _,
                attended: _,
                is_for_agent: _,
                without_setup: _,
            } = policy;
            let mut requests = Vec::new();
            requests.extend(ro.iter().chain(protected_files).cloned().map(Permission::Read));
            requests.extend(rw.iter().cloned().map(Permission::Write));
            requests.extend(device.iter().cloned().map(Permission::Device));
            requests.extend(sockets.iter().cloned().map(Permission::Socket));
            requests.extend(image.as_deref().map(of_image));
            let passed = env.0.iter().filter(|(_, value)| value.is_none());
            let others = (passed.map(|(name, _)| format!("read the variable {}", name.display())))
                .chain(allow_hosts.iter().map(|host| format!("connect to {host}")))
                .chain(secrets.iter().map(|rule| format!("use and send the secret {rule}")))
                .chain(host_ports.iter().map(|port| format!("connect to local port {port}")))
                .chain(publish.iter().map(|port| format!("listen on local port {port}")))
                .chain(network.iter().map(|name| format!("join the network {name}")))
                .chain(network_aliases.iter().map(|name| format!("be {name} on its network")));
            requests.extend(others.map(Permission::Other));
            if *gpu == Some(true) {
                requests.push(Permission::Other("use your NVIDIA GPUs".into()));
            }
            if *docker == Some(true) {
                let request = "run containers, and read the named images in your store";
                requests.push(Permission::Other(request.into()));
            }
            if *ssh_agent == Some(true) {
                requests.push(Permission::Other("sign with the keys of your ssh-agent".into()));
            }
            requests
        }
    };
}

crate::policy::with_limits!(define_of_policy);

/// A pull reaches a registry with the user's credentials, and a stored image may be private.
fn of_image(reference: &str) -> Permission {
    match reference.trim().split(':').collect::<Vec<_>>()[..] {
        ["oci" | "oci-archive" | "docker-archive", path, ..] => Permission::LocalImage(path.into()),
        _ => Permission::Other(format!("use the image {reference}")),
    }
}

/// Real paths.
struct ConfigScope {
    file: PathBuf,
    /// The file's folder.
    folder: PathBuf,
    home: Option<PathBuf>,
}

impl ConfigScope {
    /// Each request that needs approval, in printable words.
    fn requests(
        &self,
        roles: &[(&Agent, &Policy)],
        workspace: Option<&Path>,
    ) -> Result<BTreeSet<String>> {
        let mut requests = Vec::from_iter(workspace.map(|path| Permission::Write(path.to_owned())));
        for (agent, policy) in roles {
            requests.extend(of_agent(agent)?);
            requests.extend(of_policy(policy));
        }
        let mut texts = BTreeSet::new();
        for request in requests {
            texts.extend(self.describe(request)?.map(printable));
        }
        Ok(texts)
    }

    /// `None` if the request needs no approval. The words are the key of a stored approval.
    fn describe(&self, request: Permission) -> Result<Option<String>> {
        let (verb, path) = match &request {
            Permission::Other(text) => return Ok(Some(text.clone())),
            // Its server is outside the sandbox, even if the socket is in the project.
            Permission::Socket(path) => {
                return Ok(Some(format!("connect to the socket {}", printable(real(path)?))));
            }
            Permission::Read(path) => ("read", real(path)?),
            Permission::Write(path) => ("write", real(path)?),
            Permission::Device(path) => ("use the device", real(path)?),
            Permission::LocalImage(path) => ("use the image", real(path)?),
        };
        let is_harmless = matches!(request, Permission::Read(_))
            && (path == self.file || !self.is_private(&path));
        Ok((!self.is_own(&path) && !is_harmless).then(|| format!("{verb} {}", printable(path))))
    }

    /// A file that was saved straight into HOME does not make all of HOME its project.
    fn is_own(&self, path: &Path) -> bool {
        let holds_home = self.home.as_ref().is_some_and(|home| home.starts_with(&self.folder));
        path.starts_with(&self.folder) && !holds_home
    }

    /// HOME, and the system's places for credentials and for sockets that act as the user.
    fn is_private(&self, path: &Path) -> bool {
        let system = ["/etc", "/run", "/var/lib", "/home", "/root"].map(Path::new);
        system.into_iter().chain(self.home.as_deref()).any(|private| overlap(path, private))
    }
}

#[cfg(test)]
mod tests {
    use super::super::agent::tests::agent;
    use super::*;

    fn requests(agent_keys: &str, policy: &str, workspace: &str) -> Vec<String> {
        let scope = ConfigScope {
            file: "/users/me/app/coldroom.toml".into(),
            folder: "/users/me/app".into(),
            home: Some("/users/me".into()),
        };
        let agent = agent(&format!("harness = 'codex'; {agent_keys}"));
        let policy = toml::from_str(policy).unwrap();
        Vec::from_iter(scope.requests(&[(&agent, &policy)], Some(workspace.as_ref())).unwrap())
    }

    #[test]
    fn the_project_its_provider_and_public_folders_need_no_approval() {
        let policy = "ro = ['/opt/tools']\nrw = ['/users/me/app/out']\nenv = ['CI=1']";
        assert_eq!(requests("", policy, "/users/me/app/src"), [""; 0]);
        assert_eq!(requests("", "image = 'oci:/users/me/app/os:v1'", "/users/me/app"), [""; 0]);
    }

    #[test]
    fn whatever_reaches_beyond_the_project_is_named() {
        let third_party = "base_url = 'https://a.test/v1'; api_key_env = 'KEY'";
        for (agent, policy, expected) in [
            (third_party, "", "send the key in KEY to https://a.test/v1"),
            (
                "base_url = 'http://localhost'; token_command = ['a b', 'c']",
                "",
                r#"run ["a b", "c"] on the host, and send its output to http://localhost/"#,
            ),
            ("login = true", "", "let the agent use your codex login"),
            ("", "ro = ['/users/me/app/../.ssh']", "read /users/me/.ssh"),
            ("", "ro = ['/users']", "read /users"),
            ("", "rw = ['/opt/tools']", "write /opt/tools"),
            ("", "device = ['/dev/kvm']", "use the device /dev/kvm"),
            ("", "image = 'a.test/os:1'", "use the image a.test/os:1"),
            ("", "image = 'sha256:abcd'", "use the image sha256:abcd"),
            ("", "image = 'oci:/opt/os:v1'", "use the image /opt/os"),
            ("", "image = 'OCI:/opt/os'", "use the image OCI:/opt/os"),
            ("", "env = ['TOKEN']", "read the variable TOKEN"),
            ("", "allow_hosts = ['a.test']", "connect to a.test"),
            ("", "secrets = ['KEY=a.test']", "use and send the secret KEY=a.test:443"),
            ("", "secrets = ['github']", "use and send the secret GH_TOKEN=github"),
            ("", "host_ports = [5432]", "connect to local port 5432"),
            ("", "network = 'Pair'", "join the network pair"),
            ("", "network_aliases = ['db']", "be db on its network"),
            ("", "gpu = true", "use your NVIDIA GPUs"),
            ("", "sockets = ['/users/me/app/s']", "connect to the socket /users/me/app/s"),
        ] {
            assert_eq!(requests(agent, policy, "/users/me/app"), [expected]);
        }
        assert_eq!(requests("", "", "/users/me/other"), ["write /users/me/other"]);
    }
}
