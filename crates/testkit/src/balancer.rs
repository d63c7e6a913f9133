//! HAProxy in front of replicas. Each request goes to the next in turn, so nothing sticks to one.

use std::{fmt::Write, os::fd::OwnedFd, process::Stdio};

use tokio::{
    net::TcpListener,
    process::{Child, Command},
};

pub struct Balancer {
    pub url: String,
    pub(crate) child: Child,
}

impl Balancer {
    /// `listen` is an address and a port, which may be 0.
    pub async fn before(replicas: &[&str], listen: &str) -> Self {
        let listener = TcpListener::bind(listen).await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let mut settings = "global\n nbthread 1\n maxconn 1000\n\
            defaults\n mode http\n timeout connect 5s\n timeout client 1h\n timeout server 1h\n\
            retries 3\n option redispatch 1\n option abortonclose\n option http-server-close\n\
            listen hub\n bind fd@4\n balance roundrobin\n"
            .to_owned();
        for (number, replica) in replicas.iter().enumerate() {
            writeln!(settings, " server replica{number} {}", replica.trim_start_matches("http://")).unwrap();
        }
        // HAProxy is handed the listening socket, so there is nothing to wait for.
        let script = r#"PATH=$PATH:/usr/sbin exec haproxy -q -db -f /dev/stdin 4<&0 <<<"$0""#;
        let socket = Stdio::from(OwnedFd::from(listener.into_std().unwrap()));
        Self {
            url,
            child: Command::new("bash")
                .args(["-c", script, &settings])
                .stdin(socket)
                .kill_on_drop(true)
                .spawn()
                .unwrap(),
        }
    }
}
