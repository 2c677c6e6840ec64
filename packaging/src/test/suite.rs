//! The suites: where each runs and what it needs.

use std::fmt;

use clap::ValueEnum;

use crate::host::matrix::Arch;
use crate::host::provision::system::Package;

/// A group of tests that is chosen as a whole.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Suite {
    /// Each crate's own tests
    Unit,
    /// The tests of arch/ on each emulated CPU
    Cpus,
    /// Headers, layouts and symbols, against upstream's
    Abi,
    /// C clients of the API, over each transport
    Conformance,
    /// The installed tree: moved, linked to, preloaded, loaded as a module
    Install,
    /// TCP between network namespaces
    Network,
    /// Killed peers, containers, shortages and bad input
    Faults,
    /// The conformance cases and MPI over Soft-RoCE, in an emulated guest
    Rdma,
    /// The conformance cases, and the faults of clusters, on a simulated RDMA fabric
    Fabric,
    /// A foreign process and a native one exchanging messages
    Interop,
    /// The distribution's and conda-forge's MPI libraries, running on this one, and the tests of mpi4py
    Mpi,
    /// The Java and Go bindings, io_demo, UCC, ucxx with Dask, and nixl, from their packages
    Clients,
    /// ucx_top, ucx_vfs, statistics, profiles and the dissector, on running jobs
    Inspect,
    /// The GPU modules: the conformance cases on a fake driver, and loading the real ones
    Gpu,
    /// The conformance cases under Valgrind
    Valgrind,
    /// What `dist` makes: linted, installed in throw-away systems, and rebuilt
    Packages,
}

const INSTALL_PACKAGES: &[Package] = &[
    Package::by_family("pkgconf", "pkgconf-pkg-config", "pkg-config").providing("pkg-config"),
    Package::named("cmake").providing("cmake"),
    Package::named("make").providing("make"),
    Package::named("patchelf").providing("patchelf"),
];

const CXX_PACKAGES: &[Package] =
    &[Package::by_family("g++", "gcc-c++", "gcc-c++").providing("g++")];

const BINDGEN_PACKAGES: &[Package] = &[
    Package::by_family("bindgen", "bindgen-cli", "rust-bindgen").providing("bindgen"),
    Package::by_family("libclang-dev", "clang-devel", "clang-devel"),
];

const JAVA_PACKAGES: &[Package] = &[
    Package::by_family("default-jdk-headless", "", "").providing("javac"),
    Package::by_family("junit4", "", ""),
];

const GO_PACKAGES: &[Package] = &[Package::by_family("golang-go", "golang", "go").providing("go")];

const WIRESHARK_PACKAGES: &[Package] =
    &[Package::by_family("tshark", "wireshark-cli", "wireshark").providing("tshark")];

const FUSE_PACKAGES: &[Package] = &[Package::named("fuse3").providing("fusermount3")];

const VALGRIND_PACKAGES: &[Package] = &[Package::named("valgrind").providing("valgrind")];

const OPEN_MPI_PACKAGES: &[Package] = &[
    Package::by_family("openmpi-bin", "openmpi", "openmpi4"),
    Package::by_family("libopenmpi-dev", "openmpi-devel", "openmpi4-devel"),
];

pub const MPICH_PACKAGES: &[Package] = &[
    Package::named("mpich"),
    Package::by_family("libmpich-dev", "mpich-devel", "mpich-devel"),
];

const NETPIPE_PACKAGES: &[Package] = &[
    Package::by_family("netpipe-openmpi", "", ""),
    Package::by_family("netpipe-mpich2", "", ""),
];

pub const VERBS_PACKAGES: &[Package] = &[Package::by_family(
    "libibverbs-dev",
    "rdma-core-devel",
    "rdma-core-devel",
)];

/// The guest runs these from this machine's own directories.
const GUEST_PACKAGES: &[Package] = &[
    Package::by_family("ibverbs-providers", "", ""),
    Package::by_family("librdmacm-dev", "", ""),
    Package::by_family("iproute2", "", ""),
    Package::by_family("xz-utils", "", ""),
];

pub const MODULE_PACKAGES: &[Package] =
    &[
        Package::by_family("environment-modules", "environment-modules", "Modules")
            // Debian's Lmod cannot be installed beside it.
            .providing("modulecmd"),
    ];

impl Suite {
    /// Whether it has anything to test on `arch`.
    pub fn applies_to(self, arch: &Arch, is_native: bool) -> bool {
        match self {
            Self::Unit | Self::Conformance | Self::Network | Self::Packages => true,
            Self::Cpus => arch.cpus.len() > usize::from(!is_native),
            Self::Abi
            | Self::Faults
            | Self::Install
            | Self::Rdma
            | Self::Fabric
            | Self::Clients
            | Self::Inspect
            | Self::Gpu
            | Self::Valgrind => is_native,
            Self::Interop => !is_native,
            Self::Mpi => is_native || arch.debian_mpich,
        }
    }

    /// Whether it runs when no suite is named. `emulating` says that the run has a foreign
    /// architecture in it, and so an emulator.
    pub fn is_default(self, is_native: bool, emulating: bool) -> bool {
        match self {
            Self::Unit | Self::Abi | Self::Conformance | Self::Install | Self::Interop => true,
            Self::Cpus => emulating,
            Self::Faults | Self::Network => is_native,
            Self::Mpi => !is_native,
            Self::Rdma
            | Self::Fabric
            | Self::Clients
            | Self::Inspect
            | Self::Gpu
            | Self::Valgrind
            | Self::Packages => false,
        }
    }

    /// The system packages of its tests in the crate `ucx-tests`, in groups of which each is of
    /// use without the others.
    pub fn packages(self) -> &'static [&'static [Package<'static>]] {
        match self {
            Self::Abi => &[CXX_PACKAGES, BINDGEN_PACKAGES],
            Self::Install => &[INSTALL_PACKAGES, MODULE_PACKAGES],
            Self::Mpi => &[
                OPEN_MPI_PACKAGES,
                MPICH_PACKAGES,
                NETPIPE_PACKAGES,
                MODULE_PACKAGES,
            ],
            Self::Rdma => &[
                GUEST_PACKAGES,
                OPEN_MPI_PACKAGES,
                MPICH_PACKAGES,
                NETPIPE_PACKAGES,
            ],
            Self::Fabric => &[VERBS_PACKAGES, OPEN_MPI_PACKAGES, MPICH_PACKAGES],
            Self::Clients => &[CXX_PACKAGES, JAVA_PACKAGES, GO_PACKAGES],
            Self::Inspect => &[
                OPEN_MPI_PACKAGES,
                MPICH_PACKAGES,
                WIRESHARK_PACKAGES,
                FUSE_PACKAGES,
            ],
            Self::Valgrind => &[VALGRIND_PACKAGES],
            _ => &[],
        }
    }

    /// The suite of a test target of `ucx-tests`: `abi` has the targets `abi` and `abi_*`.
    pub fn of_target(name: &str) -> Option<Self> {
        let first_word = name.split('_').next()?;
        let suite = Self::from_str(first_word, false).ok()?;
        let has_no_targets = [Self::Unit, Self::Cpus, Self::Interop, Self::Packages];
        (!has_no_targets.contains(&suite)).then_some(suite)
    }
}

impl fmt::Display for Suite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

/// One word of `--suite`.
#[derive(Clone, Copy)]
pub enum Choice {
    All,
    One(Suite),
}

impl Choice {
    /// Whether this word chooses `suite`.
    pub fn includes(self, suite: Suite) -> bool {
        match self {
            Self::All => true,
            Self::One(chosen) => chosen == suite,
        }
    }
}

impl ValueEnum for Choice {
    fn value_variants<'a>() -> &'a [Self] {
        let suites = Suite::value_variants().iter().copied().map(Self::One);
        suites.chain([Self::All]).collect::<Vec<_>>().leak()
    }

    fn to_possible_value(&self) -> Option<clap::builder::PossibleValue> {
        match self {
            Self::All => Some(clap::builder::PossibleValue::new("all").help("Every suite")),
            Self::One(suite) => suite.to_possible_value(),
        }
    }
}
