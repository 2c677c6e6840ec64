# packaging/manifest.toml says which file goes where; `cargo xtask stage` applies it.
# `cargo xtask recipes` writes the versions, and what stands between "begin" and "end".

# Pass data through the libraries after building them.
%bcond_without check
%bcond_without static
# Compile nothing, and take the folder staged/ from among the sources.
%bcond_with prebuilt

# The release of UCX whose interface this is. The packages provide UCX's names with `>` before it: given
# `=`, dnf and zypper would take them for a newer UCX, and choose them for any MPI that is installed.
%global api_version 1.22.0
%ifnarch %{ix86} %{arm}
%global soname_mark ()(64bit)
%endif
%global __provides_exclude ^(pkgconfig|cmake)[(]
%global documents staged/documents/usr/share/doc/ucx-rs
%global runtime libucx_rs0
# The project's own licence, then those of the linked crates, which NOTICES lists.
%global license_of_all BSD-3-Clause AND ISC AND MIT AND Unicode-3.0 AND Zlib AND (Apache-2.0 OR Apache-2.0 WITH LLVM-exception OR MIT) AND (Apache-2.0 OR MIT OR Zlib) AND (Apache-2.0 OR MIT) AND (MIT OR Unlicense)

Name:           ucx-rs
Version:        0.2.0
Release:        0
Summary:        UCX-compatible communication library
License:        %{license_of_all}
URL:            https://ucx-rs.invalid
Group:          Development/Libraries/C and C++
# `cargo xtask dist --format src` makes the first two.
Source0:        %{name}-%{version}.tar.gz
Source1:        %{name}-%{version}-vendor.tar.gz
Source2:        baselibs.conf
Source3:        %{name}-rpmlintrc
# begin patches
# end patches
ExclusiveArch:  x86_64 aarch64 ppc64le ppc64 riscv64 s390x %{ix86} %{arm}

%if %{with prebuilt}
Source9:        staged
%else
BuildRequires:  cargo
BuildRequires:  gcc
BuildRequires:  pkgconfig
BuildRequires:  rust >= 1.85
%endif

%description
ucx-rs is an independent implementation of the UCX interface, which MPI
libraries use to pass messages. Every process of a job must use it.

%package -n libucx_rs0
Summary:        Implementation behind the four libraries of ucx-rs
Group:          System/Libraries
# The four share their state, so none can be mixed with UCX's.
Requires:       libucm0-rs%{?_isa} = %{version}-%{release}
Requires:       libucp0-rs%{?_isa} = %{version}-%{release}
Requires:       libucs0-rs%{?_isa} = %{version}-%{release}
Requires:       libuct0-rs%{?_isa} = %{version}-%{release}
# UCX's tools call its private functions, so they are replaced too.
Requires:       (%{name}-tools if openucx-tools)
# begin bundled-crates
# end bundled-crates

%description -n libucx_rs0
ucx-rs is an independent implementation of the UCX interface, which MPI
libraries use to pass messages. Every process of a job must use it.

# Among equals the solver takes the first by name, so these sort after UCX's.
%package -n libucm0-rs
Summary:        UCX-compatible library of memory events
Group:          System/Libraries
Requires:       libucx_rs0%{?_isa} = %{version}-%{release}
Provides:       libucm0 > %{api_version}
Provides:       libucm0%{?_isa} > %{api_version}
Conflicts:      libucm0
Obsoletes:      libucm-rs0 < 0.2.0

%description -n libucm0-rs
The UCM interface of ucx-rs. It takes the place of the package libucm0.

%package -n libucp0-rs
Summary:        UCX-compatible library of protocols
Group:          System/Libraries
Requires:       libucx_rs0%{?_isa} = %{version}-%{release}
Provides:       libucp0 > %{api_version}
Provides:       libucp0%{?_isa} > %{api_version}
Conflicts:      libucp0
Obsoletes:      libucp-rs0 < 0.2.0

%description -n libucp0-rs
The UCP interface of ucx-rs. It takes the place of the package libucp0.

%package -n libucs0-rs
Summary:        UCX-compatible library of services
Group:          System/Libraries
Requires:       libucx_rs0%{?_isa} = %{version}-%{release}
Provides:       libucs0 > %{api_version}
Provides:       libucs0%{?_isa} > %{api_version}
Conflicts:      libucs0
Obsoletes:      libucs-rs0 < 0.2.0

%description -n libucs0-rs
The UCS interface of ucx-rs. It takes the place of the package libucs0.

%package -n libuct0-rs
Summary:        UCX-compatible library of transports
Group:          System/Libraries
Requires:       libucx_rs0%{?_isa} = %{version}-%{release}
Provides:       libuct0 > %{api_version}
Provides:       libuct0%{?_isa} > %{api_version}
Conflicts:      libuct0
Obsoletes:      libuct-rs0 < 0.2.0

%description -n libuct0-rs
The UCT interface of ucx-rs. It takes the place of the package libuct0.

%package tools
Summary:        Tools and settings of ucx-rs
Group:          System/Console
Requires:       libucx_rs0%{?_isa} = %{version}-%{release}
Provides:       openucx-tools > %{api_version}
Conflicts:      openucx-tools

%description tools
The tools that list the transports and settings of ucx-rs, and that measure its
latency and bandwidth.

%package vfs
Summary:        Virtual file system of ucx-rs
Group:          System/Console
Recommends:     fuse3
Conflicts:      ucx-vfs

%description vfs
The command ucx_vfs, which mounts the objects of running processes.

%package devel
Summary:        Development files for ucx-rs
Group:          Development/Libraries/C and C++
Requires:       libucm0-rs%{?_isa} = %{version}-%{release}
Requires:       libucp0-rs%{?_isa} = %{version}-%{release}
Requires:       libucs0-rs%{?_isa} = %{version}-%{release}
Requires:       libuct0-rs%{?_isa} = %{version}-%{release}
Provides:       libucm-devel > %{api_version}
Provides:       libucp-devel > %{api_version}
Provides:       libucs-devel > %{api_version}
Provides:       libuct-devel > %{api_version}
Provides:       cmake(ucx) >= %{api_version}
Provides:       pkgconfig(ucx) >= %{api_version}
Provides:       pkgconfig(ucx-ucs) >= %{api_version}
Provides:       pkgconfig(ucx-uct) >= %{api_version}
Conflicts:      libucm-devel
Conflicts:      libucp-devel
Conflicts:      libucs-devel
Conflicts:      libuct-devel

%description devel
The headers of ucx-rs, and its files for pkg-config and CMake.

%if %{with static}
%package devel-static
Summary:        Static library of ucx-rs
Group:          Development/Libraries/C and C++
Requires:       %{name}-devel%{?_isa} = %{version}-%{release}

%description devel-static
The implementation of ucx-rs, for linking into a program.
%endif

# begin modules
%bcond_without cuda
%ifarch aarch64 ppc64le x86_64
%if %{with cuda}
%global modules %{?modules} cuda
%package cuda
Summary:        The cuda module of ucx-rs
%if %{without prebuilt}
%endif
Requires:       %{runtime}%{?_isa} = %{version}-%{release}
Provides:       ucx-cuda > %{api_version}
Conflicts:      ucx-cuda
Supplements:    %{runtime}%{?_isa}

%description cuda
Support for the memory of NVIDIA GPUs in ucx-rs.

%files cuda -f staged/cuda.files
%endif
%endif
%bcond_without rocm
%ifarch aarch64 ppc64le x86_64
%if %{with rocm}
%global modules %{?modules} rocm
%package rocm
Summary:        The rocm module of ucx-rs
%if %{without prebuilt}
%endif
Requires:       %{runtime}%{?_isa} = %{version}-%{release}
Provides:       ucx-rocm > %{api_version}
Conflicts:      ucx-rocm
Supplements:    %{runtime}%{?_isa}

%description rocm
Support for the memory of AMD GPUs in ucx-rs.

%files rocm -f staged/rocm.files
%endif
%endif
%bcond_without ib
%if %{with ib}
%global modules %{?modules} ib
%package ib
Summary:        The ib module of ucx-rs
%if %{without prebuilt}
%endif
Requires:       %{runtime}%{?_isa} = %{version}-%{release}
Requires:       libibverbs.so.1%{?soname_mark}
Provides:       ucx-ib > %{api_version}
Conflicts:      ucx-ib
Supplements:    %{runtime}%{?_isa}

%description ib
Support for InfiniBand and RoCE in ucx-rs.

%files ib -f staged/ib.files
%endif
%bcond_without rdmacm
%if %{with rdmacm}
%global modules %{?modules} rdmacm
%package rdmacm
Summary:        The rdmacm module of ucx-rs
%if %{without prebuilt}
%endif
Requires:       %{runtime}%{?_isa} = %{version}-%{release}
Requires:       librdmacm.so.1%{?soname_mark}
Provides:       ucx-rdmacm > %{api_version}
Conflicts:      ucx-rdmacm
Supplements:    %{runtime}%{?_isa}

%description rdmacm
Support for listeners and clients that meet over RDMA in ucx-rs.

%files rdmacm -f staged/rdmacm.files
%endif
# end modules

%prep
%if %{with prebuilt}
%setup -q -c -T
cp -a %{SOURCE9} .
%else
%autosetup -a 1 -p 1
%endif

%build
%if %{without prebuilt}
%set_build_flags
export RUSTFLAGS="${RUSTFLAGS:-%{?build_rustflags}}" CARGO_BUILD_JOBS="${RPM_BUILD_NCPUS:-1}"
packaging/files/cargo-offline.sh xtask stage --out staged --libdir %{_libdir} \
    $(for module in %{?modules}; do echo --modules=$module; done)
%endif

%install
mkdir -p %{buildroot}
for subpackage in runtime devel tools vfs %{?with_static:static} %{?modules}; do
    cp -a staged/$subpackage/* %{buildroot}
done
for library in libucm libucp libucs libuct libucx_rs; do
    grep -E "/$library(_signal)?\.so" staged/runtime.files >$library.files
done

%check
%if %{with check}
packaging/files/check-staged.sh staged %{_libdir}
%endif

%post -n libucx_rs0 -p /sbin/ldconfig
%postun -n libucx_rs0 -p /sbin/ldconfig
%post -n libucm0-rs -p /sbin/ldconfig
%postun -n libucm0-rs -p /sbin/ldconfig
%post -n libucp0-rs -p /sbin/ldconfig
%postun -n libucp0-rs -p /sbin/ldconfig
%post -n libucs0-rs -p /sbin/ldconfig
%postun -n libucs0-rs -p /sbin/ldconfig
%post -n libuct0-rs -p /sbin/ldconfig
%postun -n libuct0-rs -p /sbin/ldconfig

%files -n libucx_rs0 -f libucx_rs.files
%license %{documents}/LICENSE %{documents}/NOTICES

%files -n libucm0-rs -f libucm.files

%files -n libucp0-rs -f libucp.files

%files -n libucs0-rs -f libucs.files

%files -n libuct0-rs -f libuct.files

%files tools -f staged/tools.files
%doc %{documents}/*.md %{documents}/docs %{documents}/examples
%dir %{_datadir}/fish
%dir %{_datadir}/fish/vendor_completions.d
%dir %{_datadir}/zsh
%dir %{_datadir}/zsh/site-functions

%files vfs -f staged/vfs.files
%dir %{_datadir}/fish
%dir %{_datadir}/fish/vendor_completions.d
%dir %{_datadir}/zsh
%dir %{_datadir}/zsh/site-functions

%files devel -f staged/devel.files
%dir %{_libdir}/cmake

%if %{with static}
%files devel-static -f staged/static.files
%endif

%changelog
