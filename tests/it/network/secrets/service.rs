//! A world whose caller has a token, and a loopback HTTPS service that demands it.

use std::fs;
use std::io::{BufRead, BufReader};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use serde::Deserialize;

use crate::everyday::odd_host::as_caller;
use crate::world::{DEVELOPER, Done, Running, World, text};

pub const TOKEN: &str = "made-up-Qx7Lr2Vn9Kd4Tz6Hb8Wm3Yc5Jf1Gs0Pe";

/// A request with the placeholder. Its output is the body, whatever the status.
pub const CURL: &str = r#"curl -sS -H "Authorization: Bearer $TOKEN""#;

/// The names and addresses that the service has a certificate for.
const NAMES: [&str; 6] =
    ["127.0.0.1", "127.0.0.2", "localhost", "api.test", "github.com", "api.github.com"];

pub struct Service {
    _server: Running,
    pub world: World,
    pub at: Addresses,
}

#[derive(Deserialize)]
pub struct Addresses {
    pub host: String,
    /// The same service at another port.
    pub other: String,
    /// And at 127.0.0.1.
    pub local: String,
    pub proxy: String,
}

#[derive(Deserialize)]
struct Heard {
    request: String,
    has_token: bool,
    mentions_token: bool,
}

impl Service {
    pub fn new() -> Self {
        let mut world = World::new();
        write_certificates(&world);
        world.write("../service/heard", "");
        let mut python = world.command("/usr/bin/python3");
        python.args(["-c", include_str!("service.py"), TOKEN]);
        let mut server = world.spawn(python.current_dir(world.root.join("service")));
        let line = BufReader::new(server.child.stdout.as_mut().unwrap()).lines().next();
        let Some(Ok(line)) = line else { panic!("no service: {:?}", server.finish("")) };
        world.set_env("SSL_CERT_FILE", world.root.join("authority.pem"));
        world.set_env("TOKEN", TOKEN);
        Self { _server: server, world, at: serde_json::from_str(&line).unwrap() }
    }

    /// Gives `TOKEN` to the service's first address.
    pub fn rule(&self) -> String {
        format!("TOKEN={}", self.at.host)
    }

    /// Runs a script with [`rule`](Self::rule), and with the service's URL in `$URL`.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        let url = format!("URL=https://{}", self.at.host);
        self.world.sh(DEVELOPER, &["--secret", &self.rule(), "--env", &url], script)
    }

    /// Runs Coldroom where no name resolves and no name server is asked, behind the service's proxy.
    pub fn behind_proxy(&self, args: &[&str]) -> Done {
        let files = self.world.write("../nsswitch.conf", "passwd: files\nhosts: files\n");
        let setup = format!(
            "mount --bind {} /etc/nsswitch.conf; export https_proxy=http://{}",
            text(&files),
            self.at.proxy
        );
        self.world.run(&mut as_caller(&self.world, &setup, args), "")
    }

    /// `METHOD HOST/PATH` of each request so far.
    pub fn heard(&self) -> Vec<String> {
        self.log().into_iter().map(|heard| heard.request).collect()
    }

    /// The same of those that had the token as their credential. No other may have it anywhere.
    pub fn authorized(&self) -> Vec<String> {
        let log = self.log();
        assert!(log.iter().all(|heard| heard.has_token == heard.mentions_token));
        log.into_iter().filter(|heard| heard.has_token).map(|heard| heard.request).collect()
    }

    fn log(&self) -> Vec<Heard> {
        let log = fs::read_to_string(self.world.root.join("service/heard")).unwrap();
        log.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

fn write_certificates(world: &World) {
    let authority_key = KeyPair::generate().unwrap();
    let mut authority = CertificateParams::default();
    authority.distinguished_name.push(DnType::CommonName, "the tests' authority");
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let own = authority.self_signed(&authority_key).unwrap();
    world.write("../authority.pem", pem("CERTIFICATE", own.der()));

    let key = KeyPair::generate().unwrap();
    let server = CertificateParams::new(NAMES.map(String::from)).unwrap();
    let signed = server.signed_by(&key, &Issuer::new(authority, authority_key)).unwrap();
    let both = pem("CERTIFICATE", signed.der()) + &pem("PRIVATE KEY", &key.serialize_der());
    world.write("../server.pem", both);
}

fn pem(kind: &str, der: &[u8]) -> String {
    let lines: String = der.chunks(48).map(|line| STANDARD.encode(line) + "\n").collect();
    format!("-----BEGIN {kind}-----\n{lines}-----END {kind}-----\n")
}
