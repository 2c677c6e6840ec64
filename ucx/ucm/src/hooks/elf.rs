//! The symbols and relocations of the objects that the dynamic linker has loaded.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_int, c_void};
use std::ops::Range;
use std::ptr::with_exposed_provenance;
use std::{iter, slice};

use libc::{Elf64_Phdr, Elf64_Sym, dl_phdr_info};

const DT_PLTRELSZ: usize = 2;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_RELA: usize = 7;
const DT_RELASZ: usize = 8;
const DT_JMPREL: usize = 23;
const DT_GNU_HASH: usize = 0x6fff_fef5;

/// An `Elf64_Rela`: the offset, the symbol and the type, and the addend.
type Relocation = [u64; 3];

/// A 64-bit object, which stays loaded for `'a`.
pub struct Object<'a> {
    /// Its file. The program's own has no name here.
    pub path: &'a CStr,
    /// What was added to the addresses in the file.
    pub base: usize,
    headers: &'a [Elf64_Phdr],
}

/// An entry of a symbol table that defines something.
#[derive(Clone, Copy)]
pub struct Definition {
    /// The address of what it defines.
    pub address: usize,
    /// The address of the word that says so, counting from the object's base.
    pub value_at: usize,
    pub st_other: u8,
}

/// Calls `visit` on each object in the order of loading, until it returns something. Meanwhile no
/// object is unloaded. It must not panic.
pub fn find_in_objects<T, F: FnMut(&Object<'_>) -> Option<T>>(visit: F) -> Option<T> {
    unsafe extern "C" fn step<T, F: FnMut(&Object<'_>) -> Option<T>>(
        info: *mut dl_phdr_info,
        _size: usize,
        state: *mut c_void,
    ) -> c_int {
        // SAFETY: the state is the one below, and the loader describes an object that it holds.
        let ((visit, found), object) = unsafe {
            let object = Object {
                path: CStr::from_ptr((*info).dlpi_name),
                base: (*info).dlpi_addr as usize,
                headers: slice::from_raw_parts((*info).dlpi_phdr.cast(), (*info).dlpi_phnum.into()),
            };
            (&mut *state.cast::<(F, Option<T>)>(), object)
        };
        *found = visit(&object);
        found.is_some().into()
    }
    let mut state = (visit, None);
    // SAFETY: `step` gets the state that it expects.
    unsafe { libc::dl_iterate_phdr(Some(step::<T, F>), (&raw mut state).cast()) };
    state.1
}

/// What `name` means to a program: its first definition.
pub fn definition(name: &str) -> Option<Definition> {
    find_in_objects(|object| object.definitions(name).next())
}

/// # Safety
/// An array of `T` starts at `address`, and has this element.
unsafe fn element<T>(address: usize, index: usize) -> T {
    // SAFETY: the caller vouches for it.
    unsafe { with_exposed_provenance::<T>(address).add(index).read() }
}

impl Object<'_> {
    pub fn is_glibc(&self) -> bool {
        self.definitions("gnu_get_libc_version").next().is_some()
    }

    /// The definitions of `name`, one for each version, by the GNU hash table.
    pub fn definitions<'n>(&'n self, name: &'n str) -> impl Iterator<Item = Definition> + 'n {
        const STT_GNU_IFUNC: u8 = 10;
        self.hash_chain(name).filter_map(move |index| {
            // SAFETY: the hash table holds indices of the symbol table.
            let (at, symbol, its_name) = unsafe { self.symbol(index) }?;
            let is_plain = symbol.st_shndx != 0 && symbol.st_info & 0xf != STT_GNU_IFUNC;
            (is_plain && its_name == name.as_bytes()).then(|| Definition {
                address: self.base.wrapping_add(symbol.st_value as usize),
                value_at: at + std::mem::offset_of!(Elf64_Sym, st_value),
                st_other: symbol.st_other,
            })
        })
    }

    /// The name of each symbol whose address the loader stores in this object, and where. With
    /// `plt` these are the slots of the procedure linkage table, and otherwise all the others.
    pub fn references(&self, plt: bool) -> impl Iterator<Item = (&[u8], usize)> {
        let (table, size) = if plt {
            (DT_JMPREL, DT_PLTRELSZ)
        } else {
            (DT_RELA, DT_RELASZ)
        };
        let table = self.table(table).zip(self.dynamic(size));
        let (table, size) = table.unwrap_or_default();
        (0..size / size_of::<Relocation>()).filter_map(move |index| {
            // SAFETY: the table has this size, and holds indices of the symbol table.
            unsafe {
                let [offset, info, _] = element::<Relocation>(table, index);
                let symbol = Some((info >> 32) as usize).filter(|&symbol| symbol != 0)?;
                Some((self.symbol(symbol)?.2, self.base + offset as usize))
            }
        })
    }

    /// The `PROT_*` bits that the loader gave the page at `address`.
    pub fn protection(&self, address: usize) -> Option<c_int> {
        let page = |address: usize| address & !(ucx_ucs::process::page_size() - 1);
        let is_sealed = |range: Range<_>| (page(range.start)..page(range.end)).contains(&address);
        if (self.segments(libc::PT_GNU_RELRO)).any(|(range, _)| is_sealed(range)) {
            return Some(libc::PROT_READ);
        }
        let flags = self.loaded_at(address)?.1.p_flags;
        let grant = |flag, protection| if flags & flag != 0 { protection } else { 0 };
        let others = grant(libc::PF_W, libc::PROT_WRITE) | grant(libc::PF_X, libc::PROT_EXEC);
        Some(libc::PROT_READ | others)
    }

    /// Where in the file the byte at `address` came from.
    pub fn file_offset(&self, address: usize) -> Option<u64> {
        let (range, header) = self.loaded_at(address)?;
        Some(header.p_offset + (address - range.start) as u64)
    }

    pub fn contains(&self, address: usize) -> bool {
        self.loaded_at(address).is_some()
    }

    fn loaded_at(&self, address: usize) -> Option<(Range<usize>, &Elf64_Phdr)> {
        (self.segments(libc::PT_LOAD)).find(|(range, _)| range.contains(&address))
    }

    fn segments(&self, kind: u32) -> impl Iterator<Item = (Range<usize>, &Elf64_Phdr)> {
        let headers = self.headers.iter();
        headers.filter(move |h| h.p_type == kind).map(|header| {
            let start = self.base.wrapping_add(header.p_vaddr as usize);
            (start..start + header.p_memsz as usize, header)
        })
    }

    /// The value of an entry of the dynamic section.
    fn dynamic(&self, tag: usize) -> Option<usize> {
        let (section, _) = self.segments(libc::PT_DYNAMIC).next()?;
        // SAFETY: the section is an array of tags and values that ends with tag zero.
        let entries = (0..).map(|index| unsafe { element::<[usize; 2]>(section.start, index) });
        let mut entries = entries.take_while(|entry| entry[0] != 0);
        entries.find(|entry| entry[0] == tag).map(|entry| entry[1])
    }

    /// The loader adds the base to such an entry only where it can write the section.
    fn table(&self, tag: usize) -> Option<usize> {
        let value = self.dynamic(tag)?;
        let candidates = [value, value.wrapping_add(self.base)];
        candidates.into_iter().find(|&table| self.contains(table))
    }

    /// The address, the contents and the name of an entry of the symbol table.
    ///
    /// # Safety
    /// The table has that entry.
    unsafe fn symbol(&self, index: usize) -> Option<(usize, Elf64_Sym, &[u8])> {
        let at = self.table(DT_SYMTAB)? + index * size_of::<Elf64_Sym>();
        // SAFETY: the caller vouches for the entry, and its name is in the string table.
        unsafe {
            let symbol = element::<Elf64_Sym>(at, 0);
            let name = with_exposed_provenance(self.table(DT_STRTAB)? + symbol.st_name as usize);
            Some((at, symbol, CStr::from_ptr(name).to_bytes()))
        }
    }

    /// The indices of the symbols in the bucket of `name`.
    fn hash_chain(&self, name: &str) -> impl Iterator<Item = usize> {
        let mix = |hash: u32, byte| hash.wrapping_mul(33).wrapping_add(u32::from(byte));
        let hash = name.bytes().fold(5381, mix) as usize;
        let table = self.table(DT_GNU_HASH);
        // SAFETY: the table holds four counts, a filter of 64-bit words, the buckets, and a word
        // for each symbol from the first that is hashed. An odd one ends a chain.
        let word = move |index| table.map_or(0, |at| unsafe { element::<u32>(at, index) } as usize);
        let (bucket_count, first_hashed, buckets) = (word(0), word(1), 4 + 2 * word(2));
        let first = (hash.checked_rem(bucket_count)).map(|bucket| word(buckets + bucket));
        iter::successors(first.filter(|&index| index != 0), move |index| {
            (word(buckets + bucket_count + index - first_hashed) & 1 == 0).then_some(index + 1)
        })
    }
}
