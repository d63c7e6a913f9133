//! Chooses the ports on which a sandbox's bridge listens.
//!
//! The system only says that a port is free now, and may give the same answer twice before any bridge has started. So a
//! port stays reserved in this process for as long as its sandbox lives.

use std::{
    collections::BTreeSet,
    net::{Ipv4Addr, TcpListener},
    sync::{Mutex, MutexGuard},
};

use anyhow::Result;

/// A port that is free on the machine, and so also in a sandbox that shares its loopback.
pub(super) struct ReservedPort(u16);

fn reserved_ports() -> MutexGuard<'static, BTreeSet<u16>> {
    static RESERVED: Mutex<BTreeSet<u16>> = Mutex::new(BTreeSet::new());
    RESERVED.lock().expect("no panic under the lock")
}

impl ReservedPort {
    pub fn new() -> Result<Self> {
        // A listener on a reserved port is kept open, so that the system offers another port next.
        let mut passed_over = Vec::new();
        loop {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
            let port = listener.local_addr()?.port();
            if reserved_ports().insert(port) {
                return Ok(Self(port));
            }
            passed_over.push(listener);
        }
    }

    pub fn number(&self) -> u16 {
        self.0
    }
}

impl Drop for ReservedPort {
    fn drop(&mut self) {
        reserved_ports().remove(&self.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Linux chooses among some 7,000 ports, so a thousand of its own answers are all but certain to have a repeat.
    #[test]
    fn no_port_is_given_out_twice() {
        let ports: Vec<_> = (0..1000).map(|_| ReservedPort::new().unwrap()).collect();
        assert_eq!(ports.iter().map(ReservedPort::number).collect::<BTreeSet<_>>().len(), ports.len());
    }
}
