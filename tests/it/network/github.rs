//! `coldroom issues --github`, against a loopback server that pages, limits and redirects as GitHub
//! documents in "Best practices for using the REST API".

use std::io::Write;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};

use super::server::{LOCAL, Server};
use crate::hoh::script::{Project, adds, bare, qa, with};
use crate::world::Done;

const TOKEN: &str = "made-up-token";

#[derive(Default)]
struct GitHub {
    issues: Vec<Value>,
    /// A status and headers for each of the next requests, and the seconds that they ask for.
    refusals: Vec<(u16, &'static str, u64)>,
    not_before: Option<SystemTime>,
    /// What a request for the repository's former name, `me/old`, is redirected with.
    moved: u16,
}

impl GitHub {
    fn answer(&mut self, request: &str) -> (u16, String, Value) {
        let now = SystemTime::now();
        if !request.contains(&format!("Bearer {TOKEN}")) || self.not_before > Some(now) {
            return (401, String::new(), json!({"message": "no token, or too soon"}));
        }
        if let Some((status, headers, seconds)) = self.refusals.pop() {
            let end = now + Duration::from_secs(seconds);
            let reset = end.duration_since(UNIX_EPOCH).unwrap().as_secs() + 1;
            self.not_before = Some(end);
            return (status, headers.replace("RESET", &reset.to_string()), json!({}));
        }
        let (head, body) = request.split_once("\r\n\r\n").unwrap();
        let path = head.split(' ').nth(1).unwrap();
        let host = head.lines().find_map(|line| line.strip_prefix("host: ")).unwrap();
        if let Some(rest) = path.strip_prefix("/repos/me/old/") {
            let location = format!("Location: http://{host}/repos/me/app/{rest}\r\n");
            return (self.moved, location, json!({"message": "Moved Permanently"}));
        }
        let path = path.strip_prefix("/repos/me/app/issues").unwrap();
        if head.starts_with("GET") {
            // One to a page, so that two issues need the link.
            let page = path.strip_prefix("?page=").map_or(0, |page| page.parse().unwrap());
            let next = format!("http://{host}/repos/me/app/issues?page={}", page + 1);
            let link =
                (page + 1 < self.issues.len()).then(|| format!("Link: <{next}>; rel=\"next\"\r\n"));
            return (
                200,
                link.unwrap_or_default(),
                self.issues.get(page).into_iter().cloned().collect(),
            );
        }
        let number = path.strip_prefix('/').map_or(self.issues.len() + 1, |n| n.parse().unwrap());
        if head.starts_with("POST") {
            self.issues.push(json!({"number": number, "state": "open"}));
        }
        let issue = self.issues[number - 1].as_object_mut().unwrap();
        issue.extend(serde_json::from_str::<serde_json::Map<_, _>>(body).unwrap());
        (200, String::new(), issue.clone().into())
    }
}

struct Scene {
    project: Project,
    github: Arc<Mutex<GitHub>>,
    server: Server,
}

impl Scene {
    /// After one loop that found the gaps `adds` and `divides`.
    fn new() -> Self {
        let github = Arc::new(Mutex::new(GitHub::default()));
        let shared = github.clone();
        let server = Server::new(LOCAL, move |request, mut client| {
            let (status, headers, body) = shared.lock().unwrap().answer(request);
            _ = write!(client, "HTTP/1.0 {status} X\r\n{headers}\r\n{body}");
        });
        let mut project = Project::new(1);
        project.0.set_env("GITHUB_API_URL", format!("http://{}", server.host()));
        project.0.set_env("GH_TOKEN", TOKEN);
        let loud = with(bare("divides"), "claim", json!("ask @someone about <b>#1</b>"));
        project.tests(0, "true", qa([], [bare("adds"), loud])).run_loops(&[]);
        Self { project, github, server }
    }

    fn sync(&self) -> Done {
        self.project.cli(&["issues", "--github", "me/app"])
    }

    fn each(&self, field: &str) -> Vec<String> {
        let issues = &self.github.lock().unwrap().issues;
        issues.iter().map(|issue| issue[field].as_str().unwrap().into()).collect()
    }
}

#[test]
fn issues_are_made_once_as_plain_text_and_follow_the_ledger() {
    let scene = Scene::new();
    scene.sync().exits(0).says("2 created, 0 updated");
    scene.sync().exits(0).says("0 created, 0 updated");
    assert_eq!(
        scene.server.heard().iter().filter(|request| !request.starts_with("GET")).count(),
        2
    );
    assert!(!scene.each("title")[1].contains(['@', '#']));
    assert!(scene.each("body")[1].contains("\n\n    ask @someone"));

    scene.project.tests(0, "true", qa([adds()], [])).run_loops(&["--resume", "--loops", "2"]);
    scene.sync().exits(0).says("0 created, 1 updated");
    assert_eq!(scene.each("state"), ["closed", "open"]);
}

#[test]
fn a_short_rate_limit_is_waited_out_and_a_long_one_is_named() {
    let scene = Scene::new();
    let spent = "x-ratelimit-remaining: 0\r\nx-ratelimit-reset: RESET\r\n";
    scene.github.lock().unwrap().refusals = vec![(429, "Retry-After: 1\r\n", 1), (403, spent, 1)];
    scene.sync().exits(0).says("2 created");
    scene.github.lock().unwrap().refusals = vec![(403, spent, 3000)];
    scene.sync().exits(125).says("rate limit ends in");
}

#[test]
fn the_token_follows_no_link_to_another_server() {
    let mut scene = Scene::new();
    let other = Server::hello(LOCAL);
    let link = format!("Link: <http://{}/>; rel=\"next\"", other.host());
    let misleading = Server::new(LOCAL, move |_, mut client| {
        _ = write!(client, "HTTP/1.0 200 OK\r\n{link}\r\n\r\n[]");
    });
    scene.project.0.set_env("GITHUB_API_URL", format!("http://{}", misleading.host()));
    scene.sync().exits(125).says("another server");
    assert!(other.heard().is_empty());
}

#[test]
fn each_request_follows_a_renamed_repository() {
    let scene = Scene::new();
    let sync = |status| {
        scene.github.lock().unwrap().moved = status;
        scene.project.cli(&["issues", "--github", "me/old"])
    };
    sync(301).exits(0).says("2 created, 0 updated");
    for status in [301, 302, 307, 308] {
        scene.github.lock().unwrap().issues[1]["state"] = "closed".into();
        sync(status).exits(0).says("0 created, 1 updated");
        assert_eq!(scene.each("state"), ["open", "open"]);
    }
}

#[test]
fn the_token_follows_no_redirect_to_another_server_and_none_for_ever() {
    let mut scene = Scene::new();
    let other = Server::hello(LOCAL);
    for (location, cause) in [
        (format!("http://{}/", other.host()), "another server"),
        (format!("//{}/", other.host()), "another server"),
        ("/again".into(), "more than 5 times"),
        ("http://[".into(), "cannot read GitHub's redirect"),
    ] {
        let moved = Server::new(LOCAL, move |_, mut client| {
            _ = write!(client, "HTTP/1.0 301 Moved\r\nLocation: {location}\r\n\r\n");
        });
        scene.project.0.set_env("GITHUB_API_URL", format!("http://{}", moved.host()));
        scene.sync().exits(125).says(cause);
    }
    assert!(other.heard().is_empty());
}
