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
%global runtime %{name}
# The project's own licence, then those of the linked crates, which NOTICES lists.
%global license_of_all BSD-3-Clause AND ISC AND MIT AND Unicode-3.0 AND Zlib AND (Apache-2.0 OR Apache-2.0 WITH LLVM-exception OR MIT) AND (Apache-2.0 OR MIT OR Zlib) AND (Apache-2.0 OR MIT) AND (MIT OR Unlicense)

Name:           ucx-rs
Version:        0.2.0
Release:        1%{?dist}
Summary:        UCX-compatible communication library
License:        %{license_of_all}
URL:            https://ucx-rs.invalid
# `cargo xtask dist --format src` makes both.
Source0:        %{name}-%{version}.tar.gz
Source1:        %{name}-%{version}-vendor.tar.gz
# begin patches
# end patches
ExclusiveArch:  x86_64 aarch64 ppc64le ppc64 riscv64 s390x %{ix86} %{arm}

%if %{with prebuilt}
Source9:        staged
%else
BuildRequires:  cargo
BuildRequires:  gcc
BuildRequires:  rust >= 1.85
%endif

# No Obsoletes: switching is the administrator's choice, and so is switching back.
Provides:       ucx > %{api_version}
Provides:       ucx%{?_isa} > %{api_version}
Conflicts:      ucx
# UCX's plug-ins each need one version of it. Those of a later one would stay, in the place of ours.
Conflicts:      ucx-cma, (ucx-ib without ucx-rs-ib), (ucx-rdmacm without ucx-rs-rdmacm)
Conflicts:      (ucx-cuda without ucx-rs-cuda), (ucx-rocm without ucx-rs-rocm)
# begin bundled-crates
# end bundled-crates

%description
ucx-rs is an independent implementation of the UCX interface, which MPI
libraries use to pass messages. Every process of a job must use it.

This package holds the shared libraries and the tools, and takes the place of
the package ucx.

%package vfs
Summary:        Virtual file system of ucx-rs
Recommends:     fuse3
Conflicts:      ucx-vfs

%description vfs
The command ucx_vfs, which mounts the objects of running processes.

%package devel
Summary:        Development files for ucx-rs
Requires:       %{name}%{?_isa} = %{version}-%{release}
Provides:       ucx-devel > %{api_version}
Provides:       ucx-devel%{?_isa} > %{api_version}
Conflicts:      ucx-devel
Provides:       cmake(ucx) >= %{api_version}
Provides:       pkgconfig(ucx) >= %{api_version}
Provides:       pkgconfig(ucx-ucs) >= %{api_version}
Provides:       pkgconfig(ucx-uct) >= %{api_version}

%description devel
The headers of ucx-rs, and its files for pkg-config and CMake.

%if %{with static}
%package static
Summary:        Static library of ucx-rs
Requires:       %{name}-devel%{?_isa} = %{version}-%{release}
Provides:       ucx-static > %{api_version}
Provides:       ucx-static%{?_isa} > %{api_version}
Conflicts:      ucx-static

%description static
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

%check
%if %{with check}
packaging/files/check-staged.sh staged %{_libdir}
%endif

%files -f staged/runtime.files -f staged/tools.files
%license %{documents}/LICENSE %{documents}/NOTICES
%doc %{documents}/*.md %{documents}/docs %{documents}/examples

%files vfs -f staged/vfs.files

%files devel -f staged/devel.files

%if %{with static}
%files static -f staged/static.files
%endif

%changelog
* Mon Jan 04 2027 The ucx-rs contributors <packages@ucx-rs.invalid> - 0.2.0-1
- Release 0.2.0

* Fri Dec 25 2026 The ucx-rs contributors <packages@ucx-rs.invalid> - 0.1.0-1
- Release 0.1.0
