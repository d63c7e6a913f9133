//! Internet addresses.

use std::net::{IpAddr, Ipv4Addr};

/// The address that a connection really reaches, which is the one to vet. An IPv6 address may only wrap an IPv4 one.
pub fn reached_by(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        // NAT64 leads to the IPv4 address at its end.
        IpAddr::V6(v6) if v6.segments()[..6] == [0x64, 0xff9b, 0, 0, 0, 0] => {
            Ipv4Addr::from_bits(v6.to_bits() as u32).into()
        }
        address => address,
    }
}
