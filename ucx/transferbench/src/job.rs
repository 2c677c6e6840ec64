//! What rank 0 tells every rank about a test.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::data::Fill;
use crate::settings::Settings;
use crate::settings::catalog::*;
use crate::transfer::{ELEMENT, Transfer};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    pub transfers: Vec<Transfer>,
    pub tuning: Tuning,
}

/// The settings that executors follow.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tuning {
    pub sub_iterations: usize,
    pub block_bytes: usize,
    pub byte_offset: usize,
    pub fill: Fill,
    pub cpu_copy: String,
    pub nic: NicTuning,
    pub gpu: GpuTuning,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct NicTuning {
    pub chunk_bytes: usize,
    pub poll_batch: usize,
    pub relaxes_order: bool,
    pub service_level: u8,
    pub traffic_class: u8,
}

/// The order in which one launch has the blocks of several transfers.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum BlockOrder {
    Sequential,
    Interleaved,
    Shuffled,
}

impl BlockOrder {
    pub const ALL: [Self; 3] = [Self::Sequential, Self::Interleaved, Self::Shuffled];
}

/// The settings that are compiled into the kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct KernelShape {
    pub threads: usize,
    pub unroll: usize,
    pub word_size: usize,
    pub temporal: usize,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct GpuTuning {
    pub shape: KernelShape,
    pub block_order: BlockOrder,
    pub is_single_team: bool,
    pub mover_threads: usize,
    pub mover_order: BlockOrder,
    pub mover_staging_bytes: usize,
    pub times_by_events: bool,
    pub is_single_stream: bool,
    pub validates_on_device: bool,
}

impl Tuning {
    pub fn read(settings: &Settings) -> Result<Self> {
        let shape = KernelShape {
            threads: settings.multiple(&GFX_BLOCK_SIZE, 32)?,
            unroll: settings.positive_or(
                &GFX_UNROLL,
                GFX_UNROLL.default,
                GFX_UNROLL.default.parse()?,
            )?,
            word_size: settings.number(&GFX_WORD_SIZE)?,
            temporal: settings.number(&GFX_TEMPORAL)?,
        };
        ensure!(
            shape.word_size != 3,
            "GFX_WORD_SIZE is `3`: expected 1, 2 or 4"
        );
        Ok(Self {
            sub_iterations: settings.number::<usize>(&NUM_SUBITERATIONS)?.max(1),
            block_bytes: settings.multiple(&BLOCK_BYTES, ELEMENT)?,
            byte_offset: settings.multiple(&BYTE_OFFSET, ELEMENT)?,
            fill: Fill::read(settings)?,
            cpu_copy: settings.read_or(&TB_CPU_COPY, TB_CPU_COPY.default, |name| {
                crate::executors::cpu::routine(name, 0).map(|_| name.to_owned())
            })?,
            nic: NicTuning {
                chunk_bytes: settings.multiple(&NIC_CHUNK_BYTES, ELEMENT)?,
                poll_batch: settings.number(&NIC_CQ_POLL_BATCH)?,
                relaxes_order: settings.switch(&NIC_RELAX_ORDER)?,
                service_level: settings.number(&NIC_SERVICE_LEVEL)?,
                traffic_class: settings.number(&NIC_TRAFFIC_CLASS)?,
            },
            gpu: GpuTuning {
                shape,
                block_order: settings.choice_or(&GFX_BLOCK_ORDER, 0, &BlockOrder::ALL)?,
                is_single_team: settings.switch(&GFX_SINGLE_TEAM)?,
                mover_threads: settings.multiple(&TDM_BLOCK_SIZE, 32)?,
                mover_order: settings.choice_or(&TDM_BLOCK_ORDER, 0, &BlockOrder::ALL)?,
                mover_staging_bytes: settings.multiple(&TDM_LDS_BYTES, 16)?,
                times_by_events: settings.switch(&USE_HIP_EVENTS)?,
                is_single_stream: settings.switch(&USE_SINGLE_STREAM)?,
                validates_on_device: settings.switch(&VALIDATE_ON_DEVICE)?,
            },
        })
    }
}
