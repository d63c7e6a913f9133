//! Internet addresses.

use std::net::{IpAddr, Ipv4Addr};

/// Returns the address that a connection really reaches, which is the address to vet. An IPv6 address may be a mere
/// wrapper for an IPv4 address.
pub fn reached_by(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        // NAT64 leads to the IPv4 address at its end.
        IpAddr::V6(v6) if v6.segments()[..6] == [0x64, 0xff9b, 0, 0, 0, 0] => {
            Ipv4Addr::from_bits(v6.to_bits() as u32).into()
        }
        address => address,
    }
}
