//! The real package managers, against a registry on loopback.

use std::{env, fs};

use super::server::{REMOTE, Server};
use crate::world::{DEVELOPER, TESTER, World, text, tool};

/// A world, and a registry that offers the package `answer` at `$REGISTRY`.
struct Market {
    world: World,
    server: Server,
    host: String,
}

/// Java and Go take no proxy to any loopback address, so they need a registry with a name. The
/// server then stands behind Coldroom's proxy as the caller's own.
const NAME: &str = "registry.invalid";

impl Market {
    fn new(name: Option<&str>) -> Self {
        let mut world = World::new();
        let folder = world.root.join("registry");
        fs::create_dir(&folder).unwrap();
        let server = Server::files(REMOTE, folder.clone());
        let host = name.map_or(server.host(), str::to_owned);
        world.set_env("http_proxy", format!("http://{}", server.host()));
        let mut fill = world.command("python3");
        fill.args(["-", &format!("http://{host}")]).current_dir(folder);
        world.run(&mut fill, include_str!("registry.py")).ok();
        Self { world, server, host }
    }

    fn write(&self, path: &str, content: &str) {
        self.world.write(path, content.replace("$REGISTRY", &self.url()));
    }

    fn url(&self) -> String {
        format!("http://{}", self.host)
    }

    fn develop(&self, script: &str) -> String {
        let registry = format!("REGISTRY={}", self.url());
        self.world.sh(DEVELOPER, &["--allow-host", &self.host, "--env", &registry], script)
    }

    /// Shows that `check` fails offline until the Developer has run `add`, and gives its output.
    fn check_after(&self, add: &str, cache: &str, check: &str) -> String {
        assert!(!self.world.can(TESTER, &[], check));
        self.develop(add);
        let asked = self.server.heard().len();
        let (done, report) = self.world.report(TESTER, &[], check);
        assert!(asked > 0 && self.server.heard().len() == asked);
        let output = done.ok();
        assert!(report["caches"][cache].is_string(), "{report}");
        output
    }
}

#[test]
#[ignore]
fn a_crate_that_the_developer_adds_is_there_for_the_offline_check() {
    let mut market = Market::new(None);
    let home = env::home_dir().unwrap();
    let rustup = env::var_os("RUSTUP_HOME").unwrap_or(home.join(".rustup").into());
    market.world.set_env("RUSTUP_HOME", rustup);
    let sysroot =
        std::process::Command::new("rustc").args(["--print", "sysroot"]).output().unwrap();
    let sysroot = String::from_utf8(sysroot.stdout).unwrap();
    market.world.set_env("PATH", format!("{}/bin:/usr/bin:/bin", sysroot.trim()));
    market.world.write(market.world.home.join(".cargo/registry/CACHEDIR.TAG"), "");
    market.write("Cargo.toml", "[package]\nname = 'app'\nedition = '2021'\n");
    market.write(".cargo/config.toml", "registries.own.index = 'sparse+$REGISTRY/cargo/'");
    market.write("src/main.rs", r#"fn main() { println!("{}", answer::ANSWER) }"#);
    let add = "cargo add answer --registry own; cargo fetch";
    assert_eq!(market.check_after(add, "cargo", "cargo run --offline"), "42");
    assert_eq!(market.world.host("ls ~/.cargo/registry"), "CACHEDIR.TAG");
}

#[test]
#[ignore]
fn an_npm_package_that_the_developer_adds_installs_offline() {
    let market = Market::new(None);
    market.write("package.json", "{}");
    market.write(".npmrc", "registry=$REGISTRY/npm/\naudit=false\nupdate-notifier=false\n");
    let check =
        r#"cp package* .npmrc /tmp; cd /tmp; npm ci --offline >&2; node -p 'require("answer")'"#;
    assert_eq!(market.check_after("npm install answer", "npm", check), "42");
}

#[test]
#[ignore]
fn a_maven_parent_that_the_developer_fetches_is_there_offline() {
    let market = Market::new(Some(NAME));
    // Maven's own settings bar a registry without TLS.
    market.write("settings.xml", "<settings/>");
    market.write(
        "pom.xml",
        "<project><modelVersion>4.0.0</modelVersion><artifactId>app</artifactId>\
         <parent><groupId>example</groupId><artifactId>answer</artifactId><version>1</version></parent>\
         <packaging>pom</packaging><repositories>\
         <repository><id>central</id><url>$REGISTRY/maven</url></repository></repositories></project>",
    );
    let mvn = "mvn -B -gs settings.xml validate";
    assert!(market.check_after(mvn, "maven", &format!("{mvn} -o")).contains("BUILD SUCCESS"));
}

#[test]
#[ignore]
fn a_go_module_that_the_developer_adds_is_there_offline() {
    let market = Market::new(Some(NAME));
    fs::create_dir_all(market.world.home.join("go/pkg/mod")).unwrap();
    market.write("go.mod", "module app\ngo 1.18\n");
    market.write("main.go", "package main\nimport _ \"example.invalid/answer\"\nfunc main() {}\n");
    let add = "GOPROXY=$REGISTRY/go GOSUMDB=off go get example.invalid/answer@v1.0.0";
    let listed = market.check_after(add, "go", "GOPROXY=off go list -deps .");
    assert!(listed.contains("example.invalid/answer"), "{listed}");
}

#[test]
#[ignore]
fn pip_installs_through_the_proxy_and_the_tester_imports_it() {
    let market = Market::new(None);
    market.develop(
        "/usr/bin/python3 -m pip install --no-index --target vendor \
         $REGISTRY/pip/answer-1.0-py3-none-any.whl",
    );
    let check = "PYTHONPATH=vendor python3 -c 'import answer; print(answer.ANSWER)'";
    assert_eq!(market.world.sh(TESTER, &[], check), "42");
}

mod needs_stores {
    use super::*;

    #[test]
    #[ignore]
    fn a_package_that_pnpm_fetched_for_the_developer_resolves_and_installs_offline() {
        let mut market = Market::new(None);
        let path = format!("{}/bin:/usr/local/bin:/usr/bin:/bin", text(&tool("stores")));
        market.world.set_env("PATH", path);
        market.write("package.json", "{}");
        market.write(".npmrc", "registry=$REGISTRY/npm/\nupdate-notifier=false\n");
        let check = r#"cp .npmrc /tmp; cd /tmp; echo {} >package.json
            pnpm add --offline answer >&2; node -p 'require("answer")'"#;
        assert_eq!(market.check_after("pnpm add answer", "pnpm", check), "42");
    }

    #[test]
    #[ignore]
    fn a_wheel_that_uv_fetched_for_the_developer_installs_offline() {
        let mut market = Market::new(None);
        market.world.set_env("PATH", format!("{}/bin:/usr/bin:/bin", text(&tool("stores"))));
        let wheel = format!("{}/pip/answer-1.0-py3-none-any.whl", market.url());
        let add = format!("uv pip install -q --target /tmp/to {wheel}");
        let check = format!(
            "{add} --offline; cd /tmp/to; python3 -c 'import answer as a; print(a.ANSWER)'"
        );
        assert_eq!(market.check_after(&add, "uv", &check), "42");
    }
}

#[test]
#[ignore]
fn git_clones_through_the_proxy() {
    let market = Market::new(None);
    market.world.host(
        "git init -q ../registry/repo; cd ../registry/repo; echo 42 >answer; git add .
         git -c user.name=test -c user.email=test@example.invalid commit -qm Answer
         git update-server-info",
    );
    assert_eq!(market.develop("git clone -q $REGISTRY/repo/.git copy; cat copy/answer"), "42");
}

#[test]
#[ignore]
fn the_callers_private_authority_is_trusted_inside_without_its_key() {
    let mut world = World::new();
    world.host(&format!(
        "cd ..; openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test \
         -addext subjectAltName=IP:{REMOTE} -keyout key -out certificate; cat key certificate >both"
    ));
    let both = world.root.join("both");
    let serve = format!(
        "import http.server as h, ssl
server = h.HTTPServer(('{REMOTE}', 0), h.SimpleHTTPRequestHandler)
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER); tls.load_cert_chain('{}')
server.socket = tls.wrap_socket(server.socket, server_side=True)
print(server.server_port, flush=True); server.serve_forever()",
        text(&both)
    );
    let mut server = world.spawn(world.command("python3").args(["-c", &serve]));
    let output = std::io::BufReader::new(server.child.stdout.as_mut().unwrap());
    let host = format!("{REMOTE}:{}", std::io::BufRead::lines(output).next().unwrap().unwrap());
    let flags = ["--allow-host", &host];
    let curl = format!("curl -sSf https://{host}/src/calc.py");
    assert!(!world.can(DEVELOPER, &flags, &curl));
    world.set_env("SSL_CERT_FILE", &both);
    assert!(world.sh(DEVELOPER, &flags, &curl).contains("def add"));
    assert!(!world.sh(DEVELOPER, &flags, "cat $NODE_EXTRA_CA_CERTS").contains("PRIVATE"));
}
