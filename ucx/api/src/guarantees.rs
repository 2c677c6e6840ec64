//! What the compiler refuses. This module holds no code.
//!
//! # A buffer in flight is out of reach
//!
//! It moves into its request, and comes back when the operation has ended:
//!
//! ```
//! fn reuse(endpoint: &ucx_api::Endpoint, data: Vec<u8>) -> ucx_api::Result {
//!     let mut data = endpoint.send_tag(1, data).wait()?;
//!     data.clear();
//!     Ok(())
//! }
//! ```
//!
//! So it cannot be changed while it is sent, or read while it is filled:
//!
//! ```compile_fail,E0382
//! fn reuse(endpoint: &ucx_api::Endpoint, mut data: Vec<u8>) {
//!     let request = endpoint.send_tag(1, data);
//!     data.clear();
//! }
//! ```
//!
//! ```compile_fail,E0382
//! fn peek(worker: &ucx_api::Worker, room: Vec<u8>) -> u8 {
//!     let request = worker.receive_tag(1, room);
//!     room[0]
//! }
//! ```
//!
//! A borrow would end with `mem::forget`, so only data that lives for ever can be lent:
//!
//! ```compile_fail,E0597
//! fn lend(endpoint: &ucx_api::Endpoint) {
//!     let data = vec![1_u8];
//!     std::mem::forget(endpoint.send_tag(1, &data[..]));
//! }
//! ```
//!
//! What others can see may be sent, but not received into:
//!
//! ```compile_fail,E0277
//! fn overwrite(worker: &ucx_api::Worker, shared: std::sync::Arc<[u8]>) {
//!     let request = worker.receive_tag(1, shared);
//! }
//! ```
//!
//! A peer can send any bytes, so a type for which some are invalid cannot be received:
//!
//! ```compile_fail,E0277
//! fn trust(worker: &ucx_api::Worker) {
//!     let request = worker.receive_tag(1, vec![false; 8]);
//! }
//! ```
//!
//! A forgotten request leaks its buffer and its worker. A request that is dropped, early or by a
//! panic, leaves its buffer with the worker until the operation has ended.
//!
//! # Mapped memory has no plain reference
//!
//! ```compile_fail,E0382
//! fn peek(context: &ucx_api::Context, data: Vec<u8>) -> u8 {
//!     let memory = context.map(data, ucx_api::Access::ReadWrite);
//!     data[0]
//! }
//! ```
//!
//! A [`View`](crate::View) only copies, and cannot outlive the mapping:
//!
//! ```compile_fail,E0505
//! fn dangle(memory: ucx_api::Memory) -> ucx_api::Result<u64> {
//!     let view = memory.view();
//!     drop(memory);
//!     view.load(0)
//! }
//! ```
//!
//! # Only a shared worker crosses threads
//!
//! ```
//! fn share(endpoint: ucx_api::Endpoint<ucx_api::Multi>) {
//!     std::thread::spawn(move || endpoint.send_tag(1, "hello").wait());
//! }
//! ```
//!
//! ```compile_fail,E0277
//! fn share(endpoint: ucx_api::Endpoint<ucx_api::Single>) {
//!     std::thread::spawn(move || endpoint.send_tag(1, "hello").wait());
//! }
//! ```
//!
//! ```compile_fail,E0277
//! fn share(request: ucx_api::Receive<Vec<u8>, ucx_api::Single>) {
//!     std::thread::spawn(move || request.wait());
//! }
//! ```
