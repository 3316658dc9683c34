//! A guest's SSH server: one in this process, or else a real sshd.

use std::{io, net::SocketAddr, process::Command, sync::Arc};

use russh::{
    Channel, ChannelId,
    server::{Auth, ChannelOpenHandle, Config, Handler, Msg, Session, VerifiedPublicKey},
};
use tokio::{net::TcpSocket, sync::watch, task::JoinSet};
use tokio_util::task::AbortOnDropHandle;

use super::{Cloud, Shared};
use crate::support::{Folder, process::Process};

/// It lets in whoever runs the tests, and needs no root.
pub fn sshd(
    folder: &Folder,
    place: SocketAddr,
    host_key: &str,
    authorised: &str,
    more: &str,
) -> Process {
    let key = folder.write("host-key", host_key);
    std::fs::set_permissions(&key, std::os::unix::fs::PermissionsExt::from_mode(0o600)).unwrap();
    let authorised = folder.write("authorized_keys", authorised);
    let config = format!(
        "ListenAddress {place}\nHostKey {key}\nAuthorizedKeysFile {authorised}\nStrictModes no\nPidFile none\n{more}\n"
    );
    // Only a root sshd needs this, and only root can make it.
    let _ = std::fs::create_dir_all("/run/sshd");
    let program = which::which("sshd").unwrap_or_else(|_| "/usr/sbin/sshd".into());
    Process::spawn(
        Command::new(program).args(["-D", "-e", "-f", &folder.write("sshd_config", config)]),
        &folder.path("sshd.log"),
    )
}

/// Each connection gets the settings of that moment, since the host key can change.
pub(super) fn serve(
    place: SocketAddr,
    server_id: &str,
    cloud: &Shared,
    settings: watch::Receiver<Arc<Config>>,
) -> io::Result<AbortOnDropHandle<()>> {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    socket.bind(place)?;
    let listener = socket.listen(64)?;
    let (id, cloud) = (server_id.to_owned(), cloud.clone());
    let serving = tokio::spawn(async move {
        let mut sessions = JoinSet::new();
        while let Ok((stream, _)) = listener.accept().await {
            let _ = stream.set_nodelay(true);
            let config = settings.borrow().clone();
            let login = Login {
                id: id.clone(),
                cloud: cloud.clone(),
                command: Vec::new(),
                input: Vec::new(),
            };
            sessions.spawn(async move {
                russh::server::run_stream(config, stream, login)
                    .await?
                    .await
            });
            while sessions.try_join_next().is_some() {}
        }
    });
    Ok(AbortOnDropHandle::new(serving))
}

impl Cloud {
    fn accepts_key(&mut self, id: &str, public_key: &str) -> bool {
        if !self.checks_keys {
            return true;
        }
        let pair = self.server(id).request["server"]["key_name"]
            .as_str()
            .unwrap()
            .to_owned();
        self.key_pairs
            .get(&pair)
            .unwrap_or(&self.public_key)
            .starts_with(public_key)
    }
}

struct Login {
    id: String,
    cloud: Shared,
    command: Vec<String>,
    input: Vec<u8>,
}

impl Handler for Login {
    type Error = russh::Error;

    async fn auth_publickey(
        &mut self,
        user: &str,
        key: VerifiedPublicKey<'_>,
    ) -> Result<Auth, Self::Error> {
        let mut cloud = self.cloud.lock().unwrap();
        if !cloud.accepts_key(&self.id, &key.public_key.to_openssh().unwrap()) {
            return Ok(Auth::reject());
        }
        let Some(server) = cloud
            .servers
            .iter_mut()
            .rfind(|server| server.id == self.id)
        else {
            return Ok(Auth::reject());
        };
        server.guest.logins.push(user.into());
        Ok(if server.guest.refuses_logins {
            Auth::reject()
        } else {
            Auth::Accept
        })
    }

    async fn channel_open_session(
        &mut self,
        _: Channel<Msg>,
        reply: ChannelOpenHandle,
        _: &mut Session,
    ) -> Result<(), Self::Error> {
        reply.accept().await;
        Ok(())
    }

    async fn exec_request(
        &mut self,
        channel: ChannelId,
        command: &[u8],
        session: &mut Session,
    ) -> Result<(), Self::Error> {
        self.command = shlex::split(&String::from_utf8_lossy(command)).unwrap();
        self.input = Vec::new();
        session.channel_success(channel)
    }

    async fn data(
        &mut self,
        _: ChannelId,
        data: &[u8],
        _: &mut Session,
    ) -> Result<(), Self::Error> {
        self.input.extend_from_slice(data);
        Ok(())
    }

    async fn channel_eof(
        &mut self,
        channel: ChannelId,
        session: &mut Session,
    ) -> Result<(), Self::Error> {
        let words: Vec<_> = self.command.iter().map(String::as_str).collect();
        let ["sudo", "sh", "-c", script, "bigfleet", ref words @ ..] = words[..] else {
            return Err(russh::Error::Disconnect);
        };
        let (has_no_sudo, runs_script) = {
            let cloud = self.cloud.lock().unwrap();
            (
                cloud
                    .servers
                    .iter()
                    .any(|server| server.guest.has_no_sudo && server.id == self.id),
                cloud.runs_node_script,
            )
        };
        if has_no_sudo {
            session.extended_data(channel, 1, "sudo: a password is required\n")?;
        } else if runs_script && words[0] != "run" {
            let printed =
                super::node_script::run(&self.cloud, &self.id, script, words, &self.input).await;
            if self.cloud.lock().unwrap().drops_session() {
                return Err(russh::Error::Disconnect);
            }
            session.data(channel, printed)?;
        } else {
            let printed = self
                .cloud
                .lock()
                .unwrap()
                .execute(&self.id, words, &self.input);
            session.data(channel, printed.ok_or(russh::Error::Disconnect)?)?;
        }
        session.exit_status_request(channel, 0)?;
        session.eof(channel)?;
        session.close(channel)
    }
}
