//! Points the programs in a sandbox at the proxy, and at the authorities that the caller trusts.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use super::Network;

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

/// The bundle of a whole distribution is about 220 KB.
const LARGEST_BUNDLE: u64 = 8 << 20;

/// Variables to set and read-only files to add.
#[derive(Debug, Default)]
pub(crate) struct Clients {
    pub(crate) variables: Vec<(&'static str, String)>,
    pub(crate) files: Vec<(PathBuf, String)>,
}

impl Network {
    /// What programs need in order to use these grants. `caller` gives the caller's variables.
    pub(crate) fn clients<'a>(&self, caller: impl Fn(&str) -> Option<&'a OsStr>) -> Clients {
        let mut clients = Clients::default();
        if let Some(port) = self.proxy_port() {
            clients.point_at_proxy(port);
        }
        if !self.listening_ports().is_empty() {
            clients.trust(caller);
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

    fn trust<'a>(&mut self, caller: impl Fn(&str) -> Option<&'a OsStr>) {
        for name in AUTHORITIES {
            let source = caller(name).or_else(|| caller(AUTHORITIES[0]));
            let Some(bundle) = source.and_then(|path| certificates(path.as_ref())) else {
                continue;
            };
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
