//! The table of limits.

use serde::Serialize;

use super::units::{HumanDuration, Size};

/// Gives the table to the macro `$apply`. Each row becomes a policy key, a builder, a flag and a
/// part of the blueprint. It has the name, the stored type, the builder's type, and what `--help`
/// calls the value.
macro_rules! with_limits {
    ($apply:ident) => {
        $apply! {
            /// The time after which a command is ended, such as 30s or 2h.
            timeout: HumanDuration, std::time::Duration, "TIME";
            /// The bytes of memory for all processes together, such as 512M.
            memory: Size, u64, "SIZE";
            /// The processes and threads at one time.
            pids: u32, u32, "N";
            /// The processor time, in cores.
            cpus: f64, f64, "N";
            /// The size of each of HOME, /tmp, /var/tmp and /dev/shm, in bytes.
            tmpfs_size: Size, u64, "SIZE";
            /// The size of each scratch folder in bytes, which is then held in memory.
            scratch_size: Size, u64, "SIZE";
            /// How many bytes the command may write to a writable root, such as 10G.
            root_size: Size, u64, "SIZE";
            /// How many bytes of each output stream are kept.
            max_output: Size, u64, "SIZE";
        }
    };
}

pub(crate) use with_limits;

macro_rules! define_limits {
    ($($(#[$doc:meta])+ $name:ident: $stored:ty, $plain:ty, $value_name:literal;)+) => {
        #[derive(Debug, Clone, Copy, Default, Serialize)]
        #[cfg_attr(feature = "cli", derive(clap::Args))]
        pub(crate) struct Limits {$(
            $(#[$doc])+
            #[cfg_attr(feature = "cli", arg(long, value_name = $value_name, help_heading = "Limits"))]
            pub(crate) $name: Option<$stored>,
        )+}
    };
}

with_limits!(define_limits);

impl Limits {
    /// Those that the jail enforces on the sandbox as a whole.
    pub(crate) fn for_jail(&self) -> coldroom_jail::Limits {
        coldroom_jail::Limits {
            memory: self.memory.map(u64::from),
            pids: self.pids,
            cpus: self.cpus,
        }
    }
}
