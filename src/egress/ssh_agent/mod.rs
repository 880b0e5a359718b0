//! Stands between a sandbox and the user's ssh-agent, and lets it only list keys and sign.

mod request;

use std::io::{self, Read, Write};
use std::path::Path;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use self::request::{FAILURE, LIST, LISTED, Refused, judge};
use crate::audit::{Source, Violation, Violations};
use crate::policy::explain::Op;
use crate::policy::ssh_agent::SOCKET;
use crate::text::printable;
use crate::{Error, Result};

/// OpenSSH's own limit on a message.
const LARGEST: u32 = 256 << 10;
/// Leaves the agent descriptors for the user's other programs. More clients must wait.
pub(super) const MOST_CLIENTS: usize = 64;
/// A password manager may ask the user to unlock it first.
const PATIENCE: Duration = Duration::from_secs(60);

/// Refuses an agent that would be of no use. `named` is its path for a person.
pub(super) fn check(socket: &Path, named: &Path) -> Result<()> {
    let named = printable(named);
    match has_keys(socket) {
        Ok(true) => Ok(()),
        Ok(false) => {
            Err(Error::invalid(format!("the ssh-agent at {named} holds no key, or is locked"))
                .with_help("add your key on the host with `ssh-add`"))
        }
        Err(cause) => Err(Error::invalid(format!("no ssh-agent answers at {named}: {cause}"))
            .with_help("check SSH_AUTH_SOCK with `ssh-add -l` on the host")),
    }
}

fn has_keys(socket: &Path) -> io::Result<bool> {
    let mut agent = std::os::unix::net::UnixStream::connect(socket)?;
    agent.set_read_timeout(Some(PATIENCE))?;
    agent.write_all(&[0, 0, 0, 1, LIST])?;
    let mut length = [0; 4];
    agent.read_exact(&mut length)?;
    let mut answer = Vec::new();
    agent.take(u32::from_be_bytes(length).min(LARGEST).into()).read_to_end(&mut answer)?;
    match answer[..] {
        [FAILURE] | [LISTED, 0, 0, 0, 0] => Ok(false),
        [LISTED, ..] => Ok(true),
        _ => Err(io::Error::other("its answer is not a list of keys")),
    }
}

/// Serves one client until either side ends. An agent binds a session to a connection, so each
/// client has its own.
pub(super) async fn filter(
    mut client: UnixStream,
    mut agent: UnixStream,
    violations: &Violations,
) -> io::Result<()> {
    loop {
        let Some(request) = receive(&mut client).await? else {
            violations.record(violation(Refused::Oversized));
            return send(&mut client, &[FAILURE]).await;
        };
        let answer = match judge(&request) {
            Ok(()) => {
                send(&mut agent, &request).await?;
                receive(&mut agent).await?.ok_or(io::ErrorKind::InvalidData)?
            }
            Err(refused) => {
                violations.record(violation(refused));
                vec![FAILURE]
            }
        };
        send(&mut client, &answer).await?;
    }
}

/// `None` for a message that is too large, which is left unread.
async fn receive(from: &mut UnixStream) -> io::Result<Option<Vec<u8>>> {
    let length = from.read_u32().await?;
    if length > LARGEST {
        return Ok(None);
    }
    let mut message = vec![0; length as usize];
    from.read_exact(&mut message).await?;
    Ok(Some(message))
}

async fn send(to: &mut UnixStream, message: &[u8]) -> io::Result<()> {
    to.write_all(&[&(message.len() as u32).to_be_bytes(), message].concat()).await
}

fn violation(refused: Refused) -> Violation {
    let target = format!("{SOCKET} ({})", refused.name());
    Violation::new(Op::Connect, target, "your ssh-agent only lists keys and signs", Source::Proxy)
}
