//! Holds a provider's socket between its runs, as systemd does with `FileDescriptorStoreMax=`.

use std::{
    io::IoSliceMut,
    mem::MaybeUninit,
    os::{fd::OwnedFd, unix::net::UnixDatagram},
    process::{Command, Stdio},
};

use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};

use super::{
    Folder,
    launch::{BINARY, Launch},
    process::Process,
    until,
};

/// The socket comes on standard input, and systemd would give it as file 3.
const PASS_SOCKET: &str = r#"LISTEN_FDS=1 LISTEN_PID=$$ exec "$0" "$@" 3<&0 </dev/null"#;

pub struct Systemd {
    folder: Folder,
    notices: UnixDatagram,
    /// The socket that it holds, with its name.
    pub held: Option<(String, OwnedFd)>,
}

impl Systemd {
    pub fn new() -> Self {
        let folder = Folder::new();
        let notices = UnixDatagram::bind(folder.path("notify")).unwrap();
        Self {
            folder,
            notices,
            held: None,
        }
    }

    pub fn start(&self, launch: &Launch) -> Process {
        let (script, input) = match &self.held {
            Some((_, socket)) => (PASS_SOCKET, Stdio::from(socket.try_clone().unwrap())),
            None => (r#"exec "$0" "$@""#, Stdio::null()),
        };
        let mut command = Command::new("sh");
        command
            .args(["-c", script, BINARY])
            .args(&launch.flags)
            .env("NOTIFY_SOCKET", self.folder.path("notify"));
        Process::spawn_with_input(&mut command, input, &self.folder.path("log"))
    }

    pub fn log(&self) -> String {
        self.folder.read("log")
    }

    /// Obeys the provider's notices until it is given a socket.
    pub async fn receives_a_socket(&mut self) {
        until("a socket", async || self.obey_next_notice()).await;
    }

    fn obey_next_notice(&mut self) -> Option<()> {
        let mut text = [0; 1024];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut files = RecvAncillaryBuffer::new(&mut space);
        let flags = RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
        let parts = &mut [IoSliceMut::new(&mut text)];
        let length = recvmsg(&self.notices, parts, &mut files, flags).ok()?.bytes;
        let notice = str::from_utf8(&text[..length]).unwrap();
        let name = notice
            .lines()
            .find_map(|line| line.strip_prefix("FDNAME="))?;
        assert!(!name.contains(':'), "systemd refuses the name {name}");

        if notice.contains("FDSTOREREMOVE=1") {
            self.held.take_if(|(held, _)| held == name);
        }
        let RecvAncillaryMessage::ScmRights(mut sockets) = files.drain().next()? else {
            return None;
        };
        assert!(notice.contains("FDSTORE=1"), "{notice}");
        self.held = Some((name.into(), sockets.next()?));
        Some(())
    }
}
