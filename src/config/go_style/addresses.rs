//! Addresses as Go writes them, where `:9000` means every interface.

use std::{io, net::SocketAddr};

use tokio::net::{TcpListener, lookup_host};

pub fn address(text: &str) -> Result<String, String> {
    let has_port = text
        .rsplit_once(':')
        .is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    if has_port && !text.contains('/') {
        Ok(text.into())
    } else {
        Err("write host:port, or :port for every interface".into())
    }
}

pub fn address_or_off(text: &str) -> Result<String, String> {
    if text.is_empty() {
        Ok(String::new())
    } else {
        address(text)
    }
}

/// An address with no host listens on every interface, for both IPv4 and IPv6.
pub async fn listen(address: &str) -> io::Result<TcpListener> {
    if !address.starts_with(':') {
        return TcpListener::bind(address).await;
    }
    match TcpListener::bind(format!("[::]{address}")).await {
        Err(error) if error.kind() != io::ErrorKind::AddrInUse => {
            TcpListener::bind(format!("0.0.0.0{address}")).await
        }
        bound => bound,
    }
}

/// Whether `listen` could have opened this socket for `address`.
pub async fn names_socket(address: &str, socket: SocketAddr) -> bool {
    if let Some(port) = address.strip_prefix(':') {
        return socket.ip().is_unspecified() && port.parse() == Ok(socket.port());
    }
    let resolved = lookup_host(address).await;
    resolved.is_ok_and(|mut resolved| resolved.any(|candidate| candidate == socket))
}

/// Where a client on this machine finds what listens at `address`.
pub fn dialable(address: &str) -> String {
    match address.rsplit_once(':') {
        Some(("" | "0.0.0.0" | "[::]", port)) => format!("127.0.0.1:{port}"),
        _ => address.into(),
    }
}

pub fn is_loopback(address: &str) -> bool {
    address.starts_with("localhost:")
        || address
            .parse::<SocketAddr>()
            .is_ok_and(|socket| socket.ip().is_loopback())
}
