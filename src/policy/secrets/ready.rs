//! What the rules for secrets come to: hosts, and the settings that make each service's clients
//! send a placeholder.

use std::collections::BTreeMap;

use super::rule::{Server, Service, Target};
use super::{Headers, Route, Secret};
use crate::policy::Policy;
use crate::policy::hosts::{Destination, Host};

/// GitHub sends clients to these for archives, releases and LFS, with a grant in the URL or in a
/// header of its own making. They get no secret.
const GITHUB_CONTENT: [&str; 7] = [
    "codeload.github.com",
    "raw.githubusercontent.com",
    "objects.githubusercontent.com",
    "release-assets.githubusercontent.com",
    "lfs.github.com",
    "github-cloud.githubusercontent.com",
    "github-cloud.s3.amazonaws.com",
];

#[derive(Default)]
pub(super) struct Setup {
    /// One for each variable.
    pub(super) secrets: Vec<Secret>,
    /// Hosts that are allowed, and get no secret.
    pub(super) other_hosts: Vec<Destination>,
    pub(super) variables: BTreeMap<String, String>,
    /// By their names in HOME.
    pub(super) files: BTreeMap<&'static str, String>,
    pub(super) git: Vec<(String, String)>,
}

impl Setup {
    pub(super) fn of(policy: &Policy) -> Self {
        let mut setup = Self::default();
        for rule in &policy.secrets {
            let mut secret = Secret::in_variable(&rule.variable);
            let placeholder = secret.placeholder.as_str();
            secret.routes = match &rule.target {
                Target::Route(route) => {
                    secret.headers = Headers::Any;
                    vec![route.clone()]
                }
                Target::Service(Service::GitHub, server) => {
                    setup.github(server.as_ref(), placeholder, policy.ssh_agent == Some(true))
                }
                Target::Service(Service::Npm, server) => setup.npm(server.as_ref(), placeholder),
                Target::Service(Service::Pip, server) => setup.pip(server.as_ref(), placeholder),
                Target::Service(Service::Cargo, server) => {
                    setup.cargo(server.as_ref(), placeholder)
                }
            };
            setup.variables.insert(rule.variable.clone(), secret.placeholder.clone());
            setup.add(secret);
        }
        setup
    }

    fn add(&mut self, secret: Secret) {
        let Some(known) = self.secrets.iter_mut().find(|known| known.name == secret.name) else {
            return self.secrets.push(secret);
        };
        known.routes.extend(secret.routes);
        if secret.headers == Headers::Any {
            known.headers = Headers::Any;
        }
    }

    /// Of two rules that set one variable, the first decides.
    fn set(&mut self, name: &str, value: &str) {
        self.variables.entry(name.to_owned()).or_insert_with(|| value.to_owned());
    }

    fn add_line(&mut self, file: &'static str, line: String) {
        *self.files.entry(file).or_default() += &(line + "\n");
    }

    fn github(&mut self, server: Option<&Server>, placeholder: &str, has_ssh: bool) -> Vec<Route> {
        let site = server.map_or_else(|| public("github.com"), |server| server.place.clone());
        let authority = site.authority();
        let helper = format!(
            "!f() {{ test \"$1\" != get || printf 'username=x-access-token\\npassword={placeholder}\\n'; }}; f"
        );
        self.git.push((format!("credential.https://{authority}.helper"), helper));
        if !has_ssh {
            let host = &site.to.host;
            for ssh in [format!("git@{host}:"), format!("ssh://git@{host}/")] {
                self.git.push((format!("url.https://{authority}/.insteadOf"), ssh));
            }
        }

        let repository = site.path.strip_suffix(".git").unwrap_or(&site.path);
        let at = |host: &Route, path: String| Route {
            path: if repository.is_empty() { String::new() } else { path },
            ..host.clone()
        };
        let mut routes = vec![at(&site, repository.into()), at(&site, format!("{repository}.git"))];
        if server.is_none_or(Server::is_github_com) {
            self.set("GH_TOKEN", placeholder);
            self.other_hosts.extend(GITHUB_CONTENT.map(|host| public(host).to));
            for host in ["api.github.com", "uploads.github.com"] {
                routes.push(at(&public(host), format!("/repos{repository}")));
            }
        } else {
            self.set("GH_ENTERPRISE_TOKEN", placeholder);
            self.set("GH_HOST", &authority);
            for api in ["/api/v3", "/api/uploads"] {
                routes.push(at(&site, format!("{api}/repos{repository}")));
            }
        }
        // Otherwise gh looks for a newer version of itself.
        self.set("GH_NO_UPDATE_NOTIFIER", "1");
        routes.dedup();
        routes
    }

    fn npm(&mut self, server: Option<&Server>, placeholder: &str) -> Vec<Route> {
        let place = server.map_or_else(|| public("registry.npmjs.org"), |it| it.place.clone());
        let authority = place.authority();
        if let Some(server) = server {
            let scope = server.name.as_ref().map(|name| format!("@{name}:")).unwrap_or_default();
            self.add_line(".npmrc", format!("{scope}registry=https://{authority}{}/", place.path));
        }
        if place.has_path() {
            self.add_line(
                ".npmrc",
                format!("//{authority}{}/:_authToken={placeholder}", place.path),
            );
        }
        // A registry may keep its tarballs under another path.
        self.add_line(".npmrc", format!("//{authority}/:_authToken={placeholder}"));
        vec![Route::whole(place.to)]
    }

    fn pip(&mut self, server: Option<&Server>, placeholder: &str) -> Vec<Route> {
        const TOKEN_USER: &str = "__token__";

        let Some(Server { name, place }) = server else {
            // PyPI wants a token only for uploads.
            self.other_hosts.extend(["pypi.org", "files.pythonhosted.org"].map(|it| public(it).to));
            self.set("TWINE_USERNAME", TOKEN_USER);
            self.set("TWINE_PASSWORD", placeholder);
            self.set("UV_PUBLISH_TOKEN", placeholder);
            return vec![public("upload.pypi.org")];
        };
        let user = name.as_deref().unwrap_or(TOKEN_USER);
        let host = &place.to.host;
        self.add_line(".netrc", format!("machine {host} login {user} password {placeholder}"));
        let path = if place.has_path() { &place.path } else { "/simple" };
        let index = format!("https://{}{path}/", place.authority());
        self.set("PIP_INDEX_URL", &index);
        self.set("UV_DEFAULT_INDEX", &index);
        vec![Route::whole(place.to.clone())]
    }

    fn cargo(&mut self, server: Option<&Server>, placeholder: &str) -> Vec<Route> {
        let Some(server) = server else {
            self.other_hosts
                .extend(["index.crates.io", "static.crates.io"].map(|it| public(it).to));
            self.set("CARGO_REGISTRY_TOKEN", placeholder);
            self.set("CARGO_REGISTRY_CREDENTIAL_PROVIDER", "cargo:token");
            return vec![public("crates.io")];
        };
        let index = format!("sparse+https://{}{}/", server.place.authority(), server.place.path);
        self.set(&server.cargo_variable("INDEX"), &index);
        self.set(&server.cargo_variable("TOKEN"), placeholder);
        self.set(&server.cargo_variable("CREDENTIAL_PROVIDER"), "cargo:token");
        vec![Route::whole(server.place.to.clone())]
    }
}

fn public(name: &str) -> Route {
    Route::whole(Destination { host: Host::Domain(name.to_owned()), port: 443 })
}
