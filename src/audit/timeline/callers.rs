//! Tells which process made a connection that reaches the proxy, a bridge or the gateway.
//!
//! The observer hears of a `connect` before its socket has a port. So a connection is known by its
//! destination, and where several processes have the same, by the sandbox's table of sockets.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;

use super::Cause;

/// The most calls that are remembered. Those to the sandbox's own servers are never asked for.
const MOST: usize = 1024;

/// A thread that is about to connect.
#[derive(Clone, Copy)]
pub(crate) struct Caller {
    pub(crate) to: SocketAddr,
    /// The socket's inode.
    pub(crate) socket: u64,
    /// As the host numbers it.
    pub(crate) thread: u32,
    pub(crate) cause: Cause,
}

#[derive(Default)]
pub(super) struct Callers(VecDeque<Caller>);

impl Callers {
    pub(super) fn add(&mut self, caller: Caller) {
        self.remove(caller.socket);
        if self.0.len() == MOST {
            self.0.pop_front();
        }
        self.0.push_back(caller);
    }

    pub(super) fn remove(&mut self, socket: u64) {
        self.0.retain(|caller| caller.socket != socket);
    }

    pub(super) fn of(&self, to: SocketAddr) -> Vec<Caller> {
        let leads_there = |caller: &&Caller| {
            caller.to == to || caller.to.ip().is_unspecified() && caller.to.port() == to.port()
        };
        self.0.iter().filter(leads_there).copied().collect()
    }
}

/// The one of `callers` whose socket has the port `from`. This may take a few milliseconds.
pub(super) fn choose(callers: &[Caller], from: u16) -> Option<Caller> {
    let first = callers.first()?;
    if callers.iter().all(|caller| caller.cause == first.cause) {
        return Some(*first);
    }
    ["tcp", "tcp6"].into_iter().find_map(|table| {
        let open =
            |caller: &Caller| File::open(format!("/proc/{}/net/{table}", caller.thread)).ok();
        let lines = BufReader::new(callers.iter().rev().find_map(open)?).lines();
        lines.map_while(Result::ok).find_map(|line| {
            let fields: Vec<&str> = line.split_whitespace().collect();
            let port = u16::from_str_radix(fields.get(1)?.rsplit(':').next()?, 16).ok()?;
            let socket: u64 = fields.get(9)?.parse().ok().filter(|_| port == from)?;
            callers.iter().find(|caller| caller.socket == socket).copied()
        })
    })
}
