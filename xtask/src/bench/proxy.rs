//! Downloads through the proxy, beside the same downloads on the bare loopback.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::sync::{Arc, Barrier};
use std::thread;

use anyhow::{Context, Result, ensure};

use super::{Bench, Line, Samples, interleave};

const PEER: &str = "curl on the host";

pub(super) const LINES: &[Line] = &[
    timed("proxy: 1 GB over HTTP", |bench| download(bench, &[])),
    timed("proxy: 1 GB in a tunnel", |bench| download(bench, &["--proxytunnel"])),
    timed("proxy: 200 tunnels at once, 5 MB each", crowd),
    Line {
        name: "proxy: peak memory for 1 GB",
        peer: "coldroom, for 20 MB",
        unit: "MB",
        target: 1.25,
        needs: &[],
        measure: memory,
    },
];

const fn timed(name: &'static str, measure: fn(&Bench) -> Result<Samples>) -> Line {
    Line { name, peer: PEER, unit: "ms", target: 2.0, needs: &[], measure }
}

const MEGABYTE: usize = 1_000_000;
const CROWD: usize = 200;

fn download(bench: &Bench, flags: &[&str]) -> Result<Samples> {
    compare(bench, &Downloads::serve(1, 1000)?, flags)
}

fn crowd(bench: &Bench) -> Result<Samples> {
    let flags =
        ["--proxytunnel", "-Z", "--parallel-immediate", "--parallel-max", &CROWD.to_string()];
    compare(bench, &Downloads::serve(CROWD, 5)?, &flags)
}

fn compare(bench: &Bench, downloads: &Downloads, flags: &[&str]) -> Result<Samples> {
    let ours = || downloads.time(downloads.sandbox(bench)?.arg("curl").args(flags));
    interleave(7, ours, || {
        downloads.time(Command::new("curl").args(["--noproxy", "*"]).args(flags))
    })
}

fn memory(bench: &Bench) -> Result<Samples> {
    let large = Downloads::serve(1, 1000)?;
    let small = Downloads::serve(1, 20)?;
    interleave(3, || large.peak_memory(bench), || small.peak_memory(bench))
}

/// A server that answers only once `count` connections are open together.
struct Downloads {
    address: String,
    count: usize,
    megabytes: usize,
}

impl Downloads {
    fn serve(count: usize, megabytes: usize) -> Result<Self> {
        // A sandbox reaches 127.0.0.1 without the proxy.
        let listener = TcpListener::bind("127.0.0.2:0")?;
        let address = listener.local_addr()?.to_string();
        let all_open = Arc::new(Barrier::new(count));
        let block = Arc::new(vec![b'x'; MEGABYTE]);
        let answer = move |mut client: TcpStream| {
            BufReader::new(&client).lines().map_while(Result::ok).find(String::is_empty);
            all_open.wait();
            write!(client, "HTTP/1.0 200 OK\r\nContent-Length: {}\r\n\r\n", megabytes * MEGABYTE)?;
            (0..megabytes).try_for_each(|_| client.write_all(&block))
        };
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let answer = answer.clone();
                thread::spawn(move || answer(client));
            }
        });
        Ok(Self { address, count, megabytes })
    }

    fn sandbox(&self, bench: &Bench) -> Result<Command> {
        let workspace = bench.dir.join("app");
        fs::create_dir_all(&workspace)?;
        let mut command = bench.coldroom();
        command.current_dir(workspace).args(["run", "--allow-host", &self.address, "--"]);
        Ok(command)
    }

    fn curl_arguments(&self) -> Vec<String> {
        let url = format!("http://{}/[1-{}]", self.address, self.count);
        let format = "%{size_download} %{time_total}\n";
        let quiet = ["--no-progress-meter", "-f", "--max-time", "120", "-o", "/dev/null"];
        quiet.into_iter().chain(["-w", format, &url]).map(Into::into).collect()
    }

    /// Milliseconds until the last download ended, by curl's clock.
    fn time(&self, curl: &mut Command) -> Result<f64> {
        let text = crate::read(curl.args(self.curl_arguments()))?;
        let size = format!("{} ", self.megabytes * MEGABYTE);
        let whole = text.lines().filter_map(|line| line.strip_prefix(&size)?.parse().ok());
        let seconds: Vec<f64> = whole.collect();
        ensure!(seconds.len() == self.count, "some downloads are not whole: {text}");
        Ok(seconds.into_iter().fold(0.0, f64::max) * 1e3)
    }

    /// The most memory that Coldroom itself had held when the download ended.
    fn peak_memory(&self, bench: &Bench) -> Result<f64> {
        let mut command = self.sandbox(bench)?;
        command.args(["sh", "-ec", r#"curl "$@"; cat"#, "sh"]).args(self.curl_arguments());
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        BufReader::new(child.stdout.take().context("no stdout")?).read_line(&mut String::new())?;
        let status = fs::read_to_string(format!("/proc/{}/status", child.id()))?;
        drop(child.stdin.take());
        ensure!(child.wait()?.success(), "the download failed");
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
        Ok(peak.context("no VmHWM")?.trim().parse::<f64>()? * 1024.0 / MEGABYTE as f64)
    }
}
