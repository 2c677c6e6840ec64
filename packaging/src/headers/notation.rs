//! The grammar of the macros of `ucx/abi` and `ucx/capi`.

use syn::parse::{Parse, ParseStream};
use syn::punctuated::Punctuated;
use syn::{Attribute, Expr, Ident, Result, Token, braced, parse_quote};

syn::custom_keyword!(typedef);

/// `[typedef] enum [TAG]: INTEGER { VALUES } [NAME];`
pub struct Enum {
    pub attrs: Vec<Attribute>,
    pub tag: Option<Ident>,
    pub integer: Ident,
    pub values: Punctuated<Enumerator, Token![,]>,
    pub typedef: Option<Ident>,
}

/// `NAME = VALUE`
pub struct Enumerator {
    pub attrs: Vec<Attribute>,
    pub name: Ident,
    pub value: Expr,
}

/// `struct NAME;`
pub struct Opaque {
    pub name: Ident,
}

/// `fn NAME(PARAMETERS) [-> RESULT];` in `callbacks!`, as the alias that it defines.
pub struct Callback(pub syn::ItemType);

/// The body of `exports!`, as the functions that it defines.
pub struct Exports(pub Vec<syn::ItemFn>);

/// The declarations in the body of a macro.
pub fn list<T: Parse>(invocation: &syn::Macro) -> Result<Punctuated<T, Token![;]>> {
    invocation.parse_body_with(Punctuated::parse_terminated)
}

impl Parse for Enum {
    fn parse(input: ParseStream) -> Result<Self> {
        let attrs = input.call(Attribute::parse_outer)?;
        input.parse::<Option<typedef>>()?;
        input.parse::<Token![enum]>()?;
        let tag = input.parse()?;
        input.parse::<Token![:]>()?;
        let integer = input.parse()?;
        let body;
        braced!(body in input);
        Ok(Self {
            attrs,
            tag,
            integer,
            values: Punctuated::parse_terminated(&body)?,
            typedef: input.parse()?,
        })
    }
}

impl Parse for Enumerator {
    fn parse(input: ParseStream) -> Result<Self> {
        let attrs = input.call(Attribute::parse_outer)?;
        let name = input.parse()?;
        input.parse::<Token![=]>()?;
        let value = input.parse()?;
        Ok(Self { attrs, name, value })
    }
}

impl Parse for Opaque {
    fn parse(input: ParseStream) -> Result<Self> {
        input.call(Attribute::parse_outer)?;
        input.parse::<Token![struct]>()?;
        let name = input.parse()?;
        Ok(Self { name })
    }
}

impl Parse for Callback {
    fn parse(input: ParseStream) -> Result<Self> {
        let attrs = input.call(Attribute::parse_outer)?;
        let signature: syn::Signature = input.parse()?;
        let (name, inputs, output) = (signature.ident, signature.inputs, signature.output);
        Ok(Self(parse_quote! {
            #(#attrs)* pub type #name = Option<unsafe extern "C" fn(#inputs) #output>;
        }))
    }
}

impl Parse for Exports {
    fn parse(input: ParseStream) -> Result<Self> {
        let syn::TypeBareFn { inputs, output, .. } = input.parse()?;
        input.parse::<Token![;]>()?;
        let mut functions = Vec::new();
        while !input.is_empty() {
            let attrs = input.call(Attribute::parse_outer)?;
            let name: Ident = input.parse()?;
            input.parse::<Token![=>]>()?;
            input.parse::<Expr>()?;
            input.parse::<Token![;]>()?;
            functions.push(parse_quote!(#(#attrs)* fn #name(#inputs) #output {}));
        }
        Ok(Self(functions))
    }
}
