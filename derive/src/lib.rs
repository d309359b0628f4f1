//! `#[derive(Element)]`. Use it through the `weft` library.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::{Data, DeriveInput, Error, WherePredicate, parse_macro_input, parse_quote};

/// Implements `weft::Element` for a struct whose fields all implement it.
#[proc_macro_derive(Element)]
pub fn element(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    expand(parse_macro_input!(input)).unwrap_or_else(Error::into_compile_error).into()
}

fn expand(DeriveInput { ident, mut generics, data, .. }: DeriveInput) -> syn::Result<TokenStream> {
    let Data::Struct(data) = data else {
        let message = "only a struct can be an element: send other values with `send_value`";
        return Err(Error::new(ident.span(), message));
    };
    let members: Vec<_> = data.fields.members().collect();
    let types: Vec<_> = data.fields.iter().map(|field| &field.ty).collect();
    let names = members.iter().map(|member| member.to_token_stream().to_string());
    let name = ident.to_string();

    let mut datatype = quote! {
        ::weft::derived::structure::<Self>(&[
            #(::weft::derived::field::<#types>(::core::mem::offset_of!(Self, #members)),)*
        ])
    };
    // Only a struct with no generics can cache its datatype: all instances of a generic struct would share
    // the static.
    if generics.params.is_empty() {
        datatype = quote! {
            static BUILT: ::std::sync::OnceLock<::weft::derived::Datatype> = ::std::sync::OnceLock::new();
            BUILT.get_or_init(|| #datatype).clone()
        };
    }
    generics.type_params_mut().for_each(|it| it.bounds.push(parse_quote!(::weft::Element)));
    let (parameters, arguments, conditions) = generics.split_for_impl();
    let mut by_operation = generics.clone();
    by_operation.params.push(parse_quote!(WeftOperation));
    let combine = quote!(::weft::derived::Combine<WeftOperation>);
    let fields_combine = types.iter().map(|it| -> WherePredicate { parse_quote!(#it: #combine) });
    by_operation.make_where_clause().predicates.extend(fields_combine);
    let (with_operation, _, if_fields_combine) = by_operation.split_for_impl();
    // The impl is sound because any bytes are a valid value of each field, and the datatype has every field
    // at its real offset.
    Ok(quote! {
        #[automatically_derived]
        unsafe impl #parameters ::weft::Element for #ident #arguments #conditions {
            type Unit = Self;

            const HASH: u32 = ::weft::derived::Hash::of(#name)#(.field::<#types>(#names))*.finish();

            fn datatype() -> ::weft::derived::Datatype {
                #datatype
            }
        }

        #[automatically_derived]
        impl #with_operation #combine for #ident #arguments #if_fields_combine {
            fn combine(_a: Self, _b: Self) -> Self {
                Self { #(#members: <#types as #combine>::combine(_a.#members, _b.#members),)* }
            }
        }
    })
}
