//! The value reaches its host: in each header, by each route and from each kind of sandbox.

use super::service::{CURL, Service, TOKEN};
use crate::embedding::Started;
use crate::everyday::odd_host::as_caller;
use crate::images::layout::Layout;
use crate::world::{DEVELOPER, ROLES, text};

#[test]
fn a_bearer_a_basic_and_another_header_get_the_value() {
    let service = Service::new();
    let script = format!(
        r#"{CURL} $URL/bearer; curl -sS -u "me:$TOKEN" $URL/basic
        curl -sS -H "X-Api-Key: $TOKEN" $URL/other; curl -sS $URL/none"#
    );
    assert_eq!(service.sh(&script), "welcomewelcomewelcomeno token");
    assert_eq!(service.authorized().len(), 3);
}

#[test]
fn a_url_a_body_and_a_header_that_is_no_credential_keep_the_placeholder() {
    let service = Service::new();
    service.sh(r#"curl -sS -A "$TOKEN" -e "$TOKEN" -d "$TOKEN" "$URL/$TOKEN?$TOKEN""#);
    assert_eq!((service.heard().len(), service.authorized().len()), (1, 0));
}

#[test]
fn every_role_sends_it_with_the_proxy_or_without() {
    let service = Service::new();
    let url = format!("https://{}", service.at.host);
    let script = format!("{CURL} {url}/one {url}/two; {CURL} --noproxy '*' {url}/three");
    for role in ROLES {
        let said = service.world.sh(role, &["--secret", &service.rule()], &script);
        assert_eq!(said, "welcome".repeat(3));
    }
}

#[test]
fn a_program_that_knows_no_proxy_sends_it_to_a_name() {
    let service = Service::new();
    let world = &service.world;
    let hosts = world.write("../hosts", "127.0.0.1 localhost\n127.0.0.2 api.test\n");
    let setup = format!("mount --bind {} /etc/hosts", text(&hosts));
    let named = service.at.host.replace("127.0.0.2", "api.test");
    let program = format!(
        "import http.client, os, ssl
context = ssl.create_default_context(); context.verify_flags |= ssl.VERIFY_X509_STRICT
server = http.client.HTTPSConnection('{named}', context=context)
server.request('GET', '/named', headers={{'X-Api-Key': os.environ['TOKEN']}})
print(server.getresponse().read().decode())"
    );
    let flags = ["--secret", &format!("TOKEN={named}"), "--allow-host", &service.at.host];
    let args = [&["run"], &flags[..], &["--", "/usr/bin/python3", "-c", &program]].concat();
    assert_eq!(world.run(&mut as_caller(world, &setup, &args), "").ok(), "welcome");
    assert_eq!(service.authorized(), [format!("GET {named}/named")]);
}

#[test]
fn the_hosts_own_loopback_can_be_a_secrets_host() {
    let service = Service::new();
    for host in [service.at.local.clone(), service.at.local.replace("127.0.0.1", "localhost")] {
        let flags = ["--secret", &format!("TOKEN={host}")];
        let script = format!("{CURL} https://{host}/local");
        assert_eq!(service.world.sh(DEVELOPER, &flags, &script), "welcome");
    }
}

#[test]
fn a_started_sandbox_sends_it_for_a_caller_who_lacks_it() {
    let service = Service::new();
    let sandbox = Started::new(&service.world, &["--secret", &service.rule()]);
    let script = format!("{CURL} https://{}/started", service.at.host);
    let mut exec = service.world.coldroom(&["exec", &sandbox.1, "--", "sh", "-c", &script]);
    assert_eq!(service.world.run(exec.env_remove("TOKEN"), "").ok(), "welcome");
}

#[test]
fn a_projects_agent_sends_it_only_once_that_is_approved() {
    let service = Service::new();
    let world = &service.world;
    world.write("work.sh", format!("{CURL} https://{}/echo/plain", service.at.host));
    let agent = "harness = 'command'\ncommand = ['sh', 'work.sh']";
    let rule = service.rule();
    world.write("coldroom.toml", format!("[agent]\n{agent}\n[sandbox]\nsecrets = ['{rule}']"));
    let args = ["agent", "-c", "coldroom.toml", "--prompt", "Work."];
    world.cli(&args).exits(125).says(&format!("use and send the secret {rule}"));
    assert!(service.heard().is_empty());
    assert!(world.cli(&[&args[..], &["--trust"]].concat()).ok().starts_with("Bearer ***"));
    assert_eq!(world.host(&format!("grep -rl {TOKEN} ../store || true")), "");
}

#[test]
fn an_image_with_no_authorities_trusts_the_sandboxs_own() {
    let service = Service::new();
    let world = &service.world;
    // The host's curl and its libraries, in an image that has nothing.
    world.host(
        r#"mkdir lib; cp /usr/bin/curl /bin/sh .
        for file in $(ldd curl | grep -o '/[^ ]*'); do cp -L $file lib; done; cp lib/ld-* loader"#,
    );
    Layout(world).image(&[&["etc/"]]);
    let script = format!("./loader --library-path lib ./{CURL} https://{}/image", service.at.host);
    let flags = ["run", "--image", Layout::REFERENCE, "--secret", &service.rule(), "--"];
    let shell = ["./loader", "--library-path", "lib", "./sh", "-c", &script];
    assert_eq!(world.cli(&[&flags[..], &shell].concat()).ok(), "welcome");
}

#[test]
fn the_callers_proxy_carries_it_and_does_not_see_it() {
    let service = Service::new();
    let script = format!("{CURL} https://api.test/a; {CURL} --noproxy '*' https://api.test/b");
    let args = ["run", "--secret", "TOKEN=api.test", "--", "sh", "-ec", &script];
    assert_eq!(service.behind_proxy(&args).ok(), "welcomewelcome");
    assert_eq!(service.heard()[0], "CONNECT api.test:443");
    assert_eq!(service.authorized(), ["GET api.test/a", "GET api.test/b"]);
}

#[test]
fn large_bodies_pass_unchanged_both_ways() {
    let service = Service::new();
    let digest = service.world.host(
        "head -c 8M /dev/urandom > large; cp large ../service; sha256sum < large | cut -c -64",
    );
    let script = format!(
        "{CURL} -T large $URL/digest; echo; cat large | {CURL} -T - $URL/digest; echo
         {CURL} $URL/large | sha256sum | cut -c -64"
    );
    assert_eq!(service.sh(&script), [digest.as_str(); 3].join("\n"));
}

#[test]
fn a_clients_connection_outlives_the_servers() {
    let service = Service::new();
    let said = service.sh(&format!("{CURL} $URL/echo/closing -d data $URL/next"));
    assert!(said.ends_with("*welcome"), "{said}");
}

#[test]
fn two_secrets_each_go_to_their_own_host() {
    let mut service = Service::new();
    service.world.set_env("SECOND", format!("{TOKEN}-second").replace("Qx7", "other"));
    let second = format!("SECOND={}", service.at.other);
    let script = format!("{CURL} https://{}/a https://{}/b", service.at.host, service.at.other);
    let flags = ["--secret", &service.rule(), "--secret", &second];
    assert_eq!(service.world.sh(DEVELOPER, &flags, &script), "welcomeno token");
    assert_eq!(service.authorized(), [format!("GET {}/a", service.at.host)]);
}

#[test]
fn tls_is_opened_for_no_other_host_and_each_sandbox_has_its_own_authority() {
    let service = Service::new();
    let issuer = |host: &str| {
        let flags = ["--secret", &service.rule(), "--allow-host", &service.at.other];
        let script = format!("curl -sSv https://{host}/open 2>&1 | grep issuer:");
        service.world.sh(DEVELOPER, &flags, &script)
    };
    let first = issuer(&service.at.host);
    assert!(first.contains("Coldroom sandbox"), "{first}");
    assert_ne!(first, issuer(&service.at.host));
    assert!(issuer(&service.at.other).contains("the tests' authority"));
}

#[test]
fn a_server_that_cannot_be_verified_gets_nothing() {
    let mut service = Service::new();
    let script = format!("{CURL} -k https://unnamed.test/");
    let args = ["run", "--secret", "TOKEN=unnamed.test", "--", "sh", "-ec", &script];
    let said = service.behind_proxy(&args).ok();
    assert!(said.contains("nothing was sent to unnamed.test:443"), "{said}");

    let stranger = Service::new();
    service.world.set_env("SSL_CERT_FILE", stranger.world.root.join("authority.pem"));
    let said = service.sh(&format!("{CURL} -k $URL/"));
    assert!(said.contains("nothing was sent") && said.contains("SSL_CERT_FILE"), "{said}");
    assert_eq!(service.heard(), ["CONNECT unnamed.test:443"]);
}
