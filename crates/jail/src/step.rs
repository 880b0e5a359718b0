//! Each step that can fail on the way to a running command.

macro_rules! steps {
    ($($name:ident = $words:literal,)+) => {
        /// What was being done when the kernel refused. Printed, it follows "cannot".
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum Step {
            $(#[doc = $words] $name,)+
        }

        impl Step {
            /// By number, which is how a step travels from init.
            pub(crate) const ALL: &[Self] = &[$(Self::$name,)+];
        }

        impl std::fmt::Display for Step {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(match self { $(Self::$name => $words,)+ })
            }
        }
    };
}

steps! {
    // Outside.
    FindLandlock = "find Landlock",
    OpenPidfd = "open a pidfd",
    MakeUserNamespace = "make a user namespace",
    WriteSetgroups = "write the setgroups of a user namespace",
    WriteUidMap = "write the uid_map of a user namespace",
    WriteGidMap = "write the gid_map of a user namespace",

    // Init leaves its caller.
    CloseDescriptors = "close the caller's descriptors",
    NameInit = "name init",
    LeaveSession = "leave the caller's session",
    SetHostname = "set the host name",
    MakeNetworkNamespace = "make a network namespace",
    RaiseLoopback = "raise loopback",
    BindNameServer = "bind the name server's port",
    MakeCgroupNamespace = "make a cgroup namespace",
    LeaveGroups = "leave the caller's groups",
    TakeUserId = "take the sandbox's user id",

    // The view. Most of these come with a path.
    MakeMountsPrivate = "make the mounts private",
    OpenOldRoot = "open the root",
    MakeStaging = "make a place for the new root",
    MakeMountPoint = "make",
    WriteFile = "write",
    MakeSymlink = "make the link",
    Bind = "bind",
    Mount = "mount",
    MountOverlay = "mount an overlay at",
    Hide = "hide",
    Protect = "protect",
    CopyForProtecting = "protect the paths in",
    Pin = "pin the folders in",
    Seal = "make read-only",
    EnterRoot = "move into the new root",
    ConfirmOldRootGone = "confirm that the host's root is gone",
    ConfirmMount = "confirm the mount at",

    // The layers.
    LimitProcesses = "limit the processes",
    LimitFileSize = "limit the size of files",
    DropCapabilities = "drop the capabilities",
    ForbidNewPrivileges = "forbid new privileges",
    AddLandlockRule = "apply Landlock to",
    ApplyLandlock = "apply Landlock",
    InstallFilter = "install the seccomp filter",

    // Commands.
    Receive = "hear from Coldroom",
    Answer = "answer Coldroom",
    StartSubreaper = "start a subreaper",
    RunErrand = "make a system call for the command",
    TakeTerminal = "take the terminal",
    StartCommand = "start the command in its folder",
    WatchCommand = "watch the command",
    KillCommand = "kill the command",

    // Mounts that are added later.
    JoinJail = "join the sandbox's namespaces",
    Graft = "put the new mounts in view",
}
