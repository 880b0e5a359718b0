//! One repository's issues in GitHub's REST API, with its paging, redirects and rate limits.

use std::env;
use std::io::Read;
use std::thread::sleep;
use std::time::{Duration, Instant, UNIX_EPOCH};

use reqwest::Method;
use reqwest::blocking::{Client, ClientBuilder, Response};
use reqwest::header::HeaderMap;
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;

use crate::error::Context;
use crate::http;
use crate::text::printable;
use crate::{Error, Result};

/// GitHub asks for a second between changes, and a minute after a limit that names no time.
const BETWEEN_CHANGES: Duration = Duration::from_secs(1);
const UNNAMED_WAIT: Duration = Duration::from_secs(60);

const LONGEST_WAIT: Duration = Duration::from_secs(300);
const ATTEMPTS: u32 = 4;
const MOST_REDIRECTS: usize = 5;
const MOST_PAGES: usize = 200;
const LARGEST_PAGE: u64 = 64 << 20;

pub(super) struct IssuesClient {
    client: Client,
    issues: Url,
    token: String,
    /// How long GitHub has asked the next request to wait.
    wait: Duration,
    last_change: Option<Instant>,
}

impl IssuesClient {
    /// The server and the token come from the caller's variables, never from a project's files.
    pub(super) fn from_env(repository: &str) -> Result<Self> {
        let is_name = |name: &str| {
            !name.trim_matches('.').is_empty()
                && name.bytes().all(|c| c.is_ascii_alphanumeric() || b"-_.".contains(&c))
        };
        if !repository.split_once('/').is_some_and(|(owner, name)| is_name(owner) && is_name(name))
        {
            return Err(Error::invalid(format!("`{}` is not OWNER/REPO", printable(repository))));
        }
        let var = |name| Some(env::var(name).ok()?.trim().to_owned()).filter(|v| !v.is_empty());
        let token = var("GH_TOKEN").or_else(|| var("GITHUB_TOKEN")).ok_or_else(|| {
            Error::invalid("there is no GitHub token")
                .with_help("set GH_TOKEN or GITHUB_TOKEN to one that may write issues")
        })?;
        let base = var("GITHUB_API_URL").unwrap_or("https://api.github.com".into());
        let issues =
            Url::parse(&format!("{}/repos/{repository}/issues", base.trim_end_matches('/')));
        let issues = issues.ok().filter(|url| url.scheme() == "https" || http::is_loopback(url));
        let issues =
            issues.ok_or_else(|| Error::invalid("GITHUB_API_URL is not an https:// URL"))?;
        let client = ClientBuilder::from(http::client_for_secret(&issues)).build();
        let client = client.map_err(|error| http::causes(&error)).cannot("reach GitHub")?;
        Ok(Self { client, issues, token, wait: Duration::ZERO, last_change: None })
    }

    pub(super) fn list<T: DeserializeOwned>(&mut self, query: &str) -> Result<Vec<T>> {
        let mut url = self.at(query)?;
        let mut all = Vec::new();
        for _ in 0..MOST_PAGES {
            let (headers, page) = self.send(Method::GET, &url, None)?;
            all.extend(serde_json::from_value::<Vec<T>>(page).cannot("read GitHub's issues")?);
            let Some(next) = next_page(&headers) else { return Ok(all) };
            url = url.join(next).cannot("read GitHub's link to the next page")?;
            if url.origin() != self.issues.origin() {
                return Err(Error::refused("GitHub's next page is on another server"));
            }
        }
        Err(Error::failed(format!("GitHub lists more than {MOST_PAGES} pages of issues")))
    }

    pub(super) fn change(&mut self, method: Method, path: &str, fields: &Value) -> Result<Value> {
        if let Some(last) = self.last_change {
            sleep(BETWEEN_CHANGES.saturating_sub(last.elapsed()));
        }
        let answer = self.send(method, &self.at(path)?, Some(fields))?.1;
        self.last_change = Some(Instant::now());
        Ok(answer)
    }

    fn at(&self, rest: &str) -> Result<Url> {
        Url::parse(&format!("{}{rest}", self.issues)).cannot("address GitHub")
    }

    /// Only a request that a rate limit turned away is repeated: any other may have taken effect.
    fn send(
        &mut self,
        method: Method,
        url: &Url,
        body: Option<&Value>,
    ) -> Result<(HeaderMap, Value)> {
        let again = "run this again later; it goes on where it stopped";
        for attempt in 0..ATTEMPTS {
            if self.wait > LONGEST_WAIT {
                let wait = humantime::format_duration(Duration::from_secs(self.wait.as_secs()));
                return Err(
                    Error::failed(format!("GitHub's rate limit ends in {wait}")).with_help(again)
                );
            }
            sleep(self.wait);
            let response = self.follow(&method, url, body)?;
            let status = response.status();
            let headers = response.headers().clone();
            let named_wait = named_wait(&headers);
            self.wait = named_wait.unwrap_or_default();
            let mut bytes = Vec::new();
            response.take(LARGEST_PAGE).read_to_end(&mut bytes).cannot("read GitHub's answer")?;
            let answer = serde_json::from_slice::<Value>(&bytes);
            if status.is_success() {
                return Ok((headers, answer.cannot("read GitHub's answer")?));
            }
            let answer = answer.unwrap_or_default();
            let message =
                answer["message"].as_str().unwrap_or_default().replace(&self.token, "[token]");
            let is_limit = named_wait.is_some() || message.contains("rate limit");
            if status != 429 && !(status == 403 && is_limit) {
                return Err(Error::failed(format!("GitHub answered {status}: {message:.400}")));
            }
            self.wait = named_wait.unwrap_or(UNNAMED_WAIT * (1 << attempt));
        }
        Err(Error::failed("GitHub's rate limit did not lift").with_help(again))
    }

    /// GitHub redirects for a renamed repository, and asks that the same request be made there.
    /// reqwest would make a GET of a POST.
    fn follow(&self, method: &Method, url: &Url, body: Option<&Value>) -> Result<Response> {
        let mut url = url.clone();
        for _ in 0..=MOST_REDIRECTS {
            let mut request = (self.client.request(method.clone(), url.clone()))
                .bearer_auth(&self.token)
                .header("accept", "application/vnd.github+json")
                .header("x-github-api-version", "2022-11-28");
            if let Some(body) = body {
                request = request.json(body);
            }
            let response = request.send().map_err(|e| http::causes(&e)).cannot("reach GitHub")?;
            let is_redirect = matches!(response.status().as_u16(), 301 | 302 | 307 | 308);
            let Some(location) = response.headers().get("location").filter(|_| is_redirect) else {
                return Ok(response);
            };
            let location = String::from_utf8_lossy(location.as_bytes());
            url = url.join(&location).cannot("read GitHub's redirect")?;
            if url.origin() != self.issues.origin() {
                return Err(Error::refused("GitHub redirects to another server")
                    .with_help("if the repository has moved there, set GITHUB_API_URL to it"));
            }
        }
        Err(Error::failed(format!("GitHub redirected more than {MOST_REDIRECTS} times")))
    }
}

fn named_wait(headers: &HeaderMap) -> Option<Duration> {
    let number = |name| headers.get(name)?.to_str().ok()?.parse().ok().map(Duration::from_secs);
    number("retry-after").or_else(|| {
        number("x-ratelimit-remaining").filter(Duration::is_zero)?;
        Some(number("x-ratelimit-reset")?.saturating_sub(UNIX_EPOCH.elapsed().ok()?))
    })
}

fn next_page(headers: &HeaderMap) -> Option<&str> {
    let mut links =
        headers.get("link")?.to_str().ok()?.split('<').filter_map(|l| l.split_once('>'));
    links.find(|(_, about)| about.contains(r#"rel="next""#)).map(|(url, _)| url)
}
