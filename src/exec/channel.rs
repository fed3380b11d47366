//! The socket between `picket exec` and its guardian: one JSON value a packet.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketFlags, SocketType, recvmsg, sendmsg, socketpair,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// What `picket exec` tells the guardian. Closing the socket tells it to end the tree.
#[derive(Serialize, Deserialize)]
pub enum Order {
    /// Comes first, with two descriptors: the command's standard input and the hold's connection.
    Start {
        deadline_ns: u64,
    },
    Extend {
        deadline_ns: u64,
    },
    Signal(i32),
}

/// The guardian's last word, sent once the tree is dead.
#[derive(Serialize, Deserialize)]
pub enum Report {
    Exited(u8),
    Killed,
    NotStarted { status: u8, error: String },
}

const SPACE_FOR_DESCRIPTORS: usize = rustix::cmsg_space!(ScmRights(2));

pub fn pair() -> io::Result<(OwnedFd, OwnedFd)> {
    Ok(socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?)
}

/// Never blocks, so that a frozen peer cannot hold the sender up.
pub fn send(socket: impl AsFd, message: &impl Serialize, fds: &[BorrowedFd]) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); SPACE_FOR_DESCRIPTORS];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(fds));
    let packet = serde_json::to_vec(message)?;
    let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
    sendmsg(socket, &[IoSlice::new(&packet)], &mut control, flags)?;
    Ok(())
}

/// Never blocks. Fails with `WouldBlock` if nothing waits, and otherwise once the peer has closed.
pub fn receive<T: DeserializeOwned>(socket: impl AsFd) -> io::Result<(T, Vec<OwnedFd>)> {
    let mut space = [MaybeUninit::uninit(); SPACE_FOR_DESCRIPTORS];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let mut packet = [0; 1024];
    let flags = RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
    let length = recvmsg(socket, &mut [IoSliceMut::new(&mut packet)], &mut control, flags)?.bytes;
    let fds = match control.drain().next() {
        Some(RecvAncillaryMessage::ScmRights(fds)) => fds.collect(),
        _ => Vec::new(),
    };
    Ok((serde_json::from_slice(&packet[..length])?, fds))
}
