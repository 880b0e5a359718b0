//! Points the programs in a sandbox at the proxy, and at the authorities that the caller trusts.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use super::Network;
use crate::policy::draft::Draft;
use crate::policy::{Kind, Origin};

/// The sandbox's own servers, its bridges and the model gateway are reached directly.
const DIRECT: [&str; 3] = ["localhost", "127.0.0.1", "::1"];

/// Each names a file of certificates. The first stands in for any that the caller has not set.
const AUTHORITIES: [&str; 7] = [
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
    "NODE_EXTRA_CA_CERTS",
    "GIT_SSL_CAINFO",
    "CARGO_HTTP_CAINFO",
];

/// These are set only where the sandbox has an authority of its own.
const MORE_AUTHORITIES: [&str; 3] = ["AWS_CA_BUNDLE", "DENO_CERT", "NIX_SSL_CERT_FILE"];

/// The file that this one names adds to the program's own authorities. The others replace them.
const ADDS: &str = "NODE_EXTRA_CA_CERTS";

/// A `cafile` in any npmrc would replace all of Node's authorities. This one comes before those.
const NPM: &str = "npm_config_cafile";

/// Where distributions keep the usual authorities.
const SYSTEM_BUNDLES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

/// The bundle of a whole distribution is about 220 KB.
const LARGEST_BUNDLE: u64 = 8 << 20;

/// Variables to set and read-only files to add.
#[derive(Debug, Default)]
pub(crate) struct Clients {
    pub(crate) variables: Vec<(&'static str, String)>,
    pub(crate) files: Vec<(PathBuf, String)>,
    pub(crate) warnings: Vec<String>,
}

impl Network {
    /// What programs need in order to use these grants.
    pub(in crate::policy) fn clients(&self, draft: &Draft) -> Clients {
        let mut clients = Clients::default();
        if let Some(port) = self.proxy_port() {
            clients.point_at_proxy(port);
        }
        if let Some(own) = self.secrets.certificate() {
            clients.trust_also(own, draft);
        } else if !self.listening_ports().is_empty() {
            for name in AUTHORITIES {
                if let Some(bundle) = of_caller(name, draft) {
                    clients.trust(name, bundle);
                }
            }
        }
        clients
    }
}

impl Clients {
    fn set(&mut self, names: &[&'static str], value: &str) {
        self.variables.extend(names.iter().map(|name| (*name, value.to_owned())));
    }

    fn point_at_proxy(&mut self, port: u16) {
        // Cargo's own variable overrides a proxy in the caller's config.toml, which is out of reach.
        let names = ["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY", "CARGO_HTTP_PROXY"];
        self.set(&names, &format!("http://127.0.0.1:{port}"));
        self.set(&["no_proxy", "NO_PROXY"], &DIRECT.join(","));
        self.set(&["NODE_USE_ENV_PROXY"], "1");
        // Java reads no proxy variable, and from 3.9 Maven reads Java's properties only if asked.
        let java = format!(
            "-Dhttp.proxyHost=127.0.0.1 -Dhttp.proxyPort={port} \
             -Dhttps.proxyHost=127.0.0.1 -Dhttps.proxyPort={port} \
             -Dhttp.nonProxyHosts=localhost|127.0.0.1 \
             -Daether.connector.http.useSystemProperties=true"
        );
        self.set(&["MAVEN_OPTS", "GRADLE_OPTS"], &java);
    }

    /// Adds the sandbox's own authority to those that each program would have trusted without it.
    fn trust_also(&mut self, own: &str, draft: &Draft) {
        let inside = |path: &Path| {
            let real = draft.mounts.resolve(path).ok()?.real;
            // No sandbox has written the system's folders or an image.
            let mount = draft.mounts.supplying(&real);
            let is_system = mount.kind == Kind::System || mount.origin == Origin::Image;
            certificates(&draft.mounts.file_behind(&real).filter(|_| is_system)?)
        };
        let paths = || SYSTEM_BUNDLES.into_iter().map(Path::new);
        let usual = paths().find_map(inside).or_else(|| paths().find_map(certificates));
        for name in AUTHORITIES.into_iter().chain(MORE_AUTHORITIES) {
            let of_image = || inside(draft.env.get(OsStr::new(name))?.as_ref());
            let bundle = of_caller(name, draft).or_else(of_image);
            let bundle = bundle.or_else(|| usual.clone().filter(|_| name != ADDS));
            self.trust(name, bundle.unwrap_or_default() + own);
            if draft.policy.env.0.contains_key(OsStr::new(name)) {
                self.warnings.push(format!(
                    "programs that read {name} will not trust the hosts of secrets: set it where you run Coldroom, and not with `--env`"
                ));
            }
        }
        let added = of_caller(ADDS, draft).unwrap_or_default();
        self.trust(NPM, usual.unwrap_or_default() + &added + own);
    }

    fn trust(&mut self, name: &'static str, bundle: String) {
        let path = match self.files.iter().find(|(_, known)| *known == bundle) {
            Some((path, _)) => path.clone(),
            None => {
                let path = PathBuf::from(format!("/coldroom/ca/{}.pem", self.files.len()));
                self.files.push((path.clone(), bundle));
                path
            }
        };
        self.set(&[name], &path.to_string_lossy());
    }
}

/// The certificates that the caller's variables name for this one.
fn of_caller(name: &str, draft: &Draft) -> Option<String> {
    certificates(draft.host.var(name).or_else(|| draft.host.var(AUTHORITIES[0]))?.as_ref())
}

/// The certificates in a PEM file, without the private key that such a file may also hold.
fn certificates(path: &Path) -> Option<String> {
    const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
    const END: &str = "-----END CERTIFICATE-----";
    fs::metadata(path).ok().filter(|file| file.is_file() && file.len() <= LARGEST_BUNDLE)?;
    let bytes = fs::read(path).ok()?;
    let text = String::from_utf8_lossy(&bytes);
    let bodies = text.split(BEGIN).skip(1).filter_map(|rest| Some(rest.split_once(END)?.0));
    let bundle: String = bodies.flat_map(|body| [BEGIN, body, END, "\n"]).collect();
    (!bundle.is_empty()).then_some(bundle)
}
