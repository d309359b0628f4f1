//! The tool interface's control variables, which are the settings, and its performance variables.

use std::ffi::{CStr, c_int, c_void};
use std::sync::OnceLock;

use weft_comm::Measures;
use weft_settings::TABLE;

use crate::abi::abi;
use crate::arguments::{Arg, Optional, OptionalHandle, Out, SizedText, ValueIn, ValueOut};
use crate::process;
use crate::tools::performance::{Class, Meter, SESSIONS, VARIABLES};
use crate::tools::{CONTROL_HANDLES, Handles, Refusal, Result, entry, index_of};

/// The room that a setting's value needs, with its closing zero.
const VALUE_BYTES: usize = 1024;

/// Whether the settings count as writable. A variable's description must never change, so the first use decides.
fn are_settings_writable() -> bool {
    static WAS_BEFORE_THE_START: OnceLock<bool> = OnceLock::new();
    *WAS_BEFORE_THE_START.get_or_init(|| process::joined().is_none())
}

/// Implements `MPI_T_cvar_get_num`.
pub fn t_cvar_get_num(number: Out<c_int>) -> Result<()> {
    number.set(TABLE.len() as c_int);
    Ok(())
}

/// Implements `MPI_T_cvar_get_index`.
pub fn t_cvar_get_index(name: &CStr, index: Out<c_int>) -> Result<()> {
    index_of(TABLE, |it| it.name.as_bytes() == name.to_bytes()).map(|it| index.set(it))
}

/// Implements `MPI_T_cvar_get_info`.
#[expect(clippy::too_many_arguments, reason = "they are MPI's")]
pub fn t_cvar_get_info(
    index: c_int,
    name: SizedText,
    verbosity: Optional<c_int>,
    datatype: OptionalHandle,
    enumeration: Optional<usize>,
    description: SizedText,
    bind: Optional<c_int>,
    scope: Optional<c_int>,
) -> Result<()> {
    let (setting, abi) = (entry(TABLE, index)?, abi());
    name.set(setting.name)?;
    description.set(&format!("{} Use {}.", setting.help, setting.accepted()))?;
    verbosity.set(abi.T_VERBOSITY_USER_BASIC);
    datatype.set(abi.CHAR);
    enumeration.set(abi.T_ENUM_NULL);
    bind.set(abi.T_BIND_NO_OBJECT);
    scope.set(if are_settings_writable() { abi.T_SCOPE_ALL_EQ } else { abi.T_SCOPE_READONLY });
    Ok(())
}

/// Implements `MPI_T_cvar_handle_alloc`.
pub fn t_cvar_handle_alloc(
    index: c_int,
    _object: *mut c_void,
    handle: Out<usize>,
    count: Out<c_int>,
) -> Result<()> {
    handle.set(CONTROL_HANDLES.lock().insert(entry(TABLE, index)?));
    count.set(VALUE_BYTES as c_int);
    Ok(())
}

/// Implements `MPI_T_cvar_handle_free`.
pub fn t_cvar_handle_free((handle, variable): (Arg<usize>, Out<usize>)) -> Result<()> {
    CONTROL_HANDLES.lock().remove(handle.get()).map(|_| variable.set(abi().T_CVAR_HANDLE_NULL))
}

/// Implements `MPI_T_cvar_read`.
pub fn t_cvar_read(handle: usize, value: ValueOut) -> Result<()> {
    let mut text = CONTROL_HANDLES.lock().get(handle)?.text().into_bytes();
    text.truncate(VALUE_BYTES - 1);
    text.push(0);
    value.set(&text);
    Ok(())
}

/// Implements `MPI_T_cvar_write`.
pub fn t_cvar_write(handle: usize, value: ValueIn) -> Result<()> {
    let setting = *CONTROL_HANDLES.lock().get(handle)?;
    if !are_settings_writable() {
        return Err(Refusal(abi().T_ERR_CVAR_SET_NEVER));
    } else if process::joined().is_some() {
        return Err(Refusal(abi().T_ERR_CVAR_SET_NOT_NOW));
    }
    setting.assign(&value.text().to_string_lossy()).map_err(|_| Refusal(abi().T_ERR_INVALID))
}

/// Implements `MPI_T_pvar_get_num`.
pub fn t_pvar_get_num(number: Out<c_int>) -> Result<()> {
    number.set(VARIABLES.len() as c_int);
    Ok(())
}

/// Implements `MPI_T_pvar_get_index`.
pub fn t_pvar_get_index(name: &CStr, class: c_int, index: Out<c_int>) -> Result<()> {
    index_of(VARIABLES, |it| it.name.as_bytes() == name.to_bytes() && it.class.number() == class)
        .map(|it| index.set(it))
}

/// Implements `MPI_T_pvar_get_info`.
#[expect(clippy::too_many_arguments, reason = "they are MPI's")]
pub fn t_pvar_get_info(
    index: c_int,
    name: SizedText,
    verbosity: Optional<c_int>,
    class: Optional<c_int>,
    datatype: OptionalHandle,
    enumeration: Optional<usize>,
    description: SizedText,
    bind: Optional<c_int>,
    is_readonly: Optional<c_int>,
    is_continuous: Optional<c_int>,
    is_atomic: Optional<c_int>,
) -> Result<()> {
    let (variable, abi) = (entry(VARIABLES, index)?, abi());
    let is_level = variable.class == Class::Level;
    name.set(variable.name)?;
    description.set(variable.description)?;
    verbosity.set(abi.T_VERBOSITY_USER_BASIC);
    class.set(variable.class.number());
    datatype.set(if variable.class == Class::Timer { abi.DOUBLE } else { abi.UNSIGNED_LONG_LONG });
    enumeration.set(abi.T_ENUM_NULL);
    bind.set(abi.T_BIND_NO_OBJECT);
    is_readonly.set(is_level.into());
    is_continuous.set(is_level.into());
    is_atomic.set((!is_level).into());
    Ok(())
}

/// Implements `MPI_T_pvar_session_create`.
pub fn t_pvar_session_create(session: Out<usize>) -> Result<()> {
    session.set(SESSIONS.lock().insert(Handles::new()));
    Ok(())
}

fn no_session(_: Refusal) -> Refusal {
    Refusal(abi().T_ERR_INVALID_SESSION)
}

/// Implements `MPI_T_pvar_session_free`.
pub fn t_pvar_session_free((session, variable): (Arg<usize>, Out<usize>)) -> Result<()> {
    SESSIONS.lock().remove(session.get()).map_err(no_session)?;
    variable.set(abi().T_PVAR_SESSION_NULL);
    Ok(())
}

/// Runs `work` on a session's handles, with the rank's numbers as they are now. Those are 0 until MPI starts.
fn in_session<T>(
    session: usize,
    work: impl FnOnce(&mut Handles<Meter>, &Measures) -> Result<T>,
) -> Result<T> {
    let now = process::joined().map(|it| it.job.runtime().measures()).unwrap_or_default();
    work(SESSIONS.lock().get(session).map_err(no_session)?, &now)
}

/// Implements `MPI_T_pvar_handle_alloc`.
pub fn t_pvar_handle_alloc(
    session: usize,
    index: c_int,
    _object: *mut c_void,
    handle: Out<usize>,
    count: Out<c_int>,
) -> Result<()> {
    handle.set(in_session(session, |all, _| Ok(all.insert(Meter::new(entry(VARIABLES, index)?))))?);
    count.set(1);
    Ok(())
}

/// Implements `MPI_T_pvar_handle_free`.
pub fn t_pvar_handle_free(
    session: usize,
    (handle, variable): (Arg<usize>, Out<usize>),
) -> Result<()> {
    in_session(session, |all, _| all.remove(handle.get()))?;
    variable.set(abi().T_PVAR_HANDLE_NULL);
    Ok(())
}

/// `meter`, unless it is on a level, which cannot be changed: the error is then `code`.
fn changeable(meter: &mut Meter, code: c_int) -> Result<&mut Meter> {
    (meter.variable.class != Class::Level).then_some(meter).ok_or(Refusal(code))
}

/// Changes one handle, or with `MPI_T_PVAR_ALL_HANDLES` all that can be changed.
fn change(
    (session, handle): (usize, usize),
    code: c_int,
    work: impl Fn(&mut Meter, &Measures),
) -> Result<()> {
    in_session(session, |all, now| {
        if handle != abi().T_PVAR_ALL_HANDLES {
            return changeable(all.get(handle)?, code).map(|meter| work(meter, now));
        }
        all.0.values_mut().flat_map(|it| changeable(it, code)).for_each(|meter| work(meter, now));
        Ok(())
    })
}

/// Implements `MPI_T_pvar_start` and `MPI_T_pvar_stop`.
pub fn run(session: usize, handle: usize, is_running: bool) -> Result<()> {
    change((session, handle), abi().T_ERR_PVAR_NO_STARTSTOP, |it, now| it.run(now, is_running))
}

/// Implements `MPI_T_pvar_reset`.
pub fn t_pvar_reset(session: usize, handle: usize) -> Result<()> {
    change((session, handle), abi().T_ERR_PVAR_NO_WRITE, |it, now| it.write(now, 0))
}

/// Implements `MPI_T_pvar_read` and `MPI_T_pvar_readreset`.
pub fn read(session: usize, handle: usize, value: ValueOut, resets: bool) -> Result<()> {
    in_session(session, |all, now| {
        let meter = all.get(handle)?;
        let number = meter.read(now);
        if resets {
            changeable(meter, abi().T_ERR_PVAR_NO_WRITE)?.write(now, 0);
        }
        value.set(&match meter.variable.class {
            Class::Timer => (number as f64 / 1e9).to_ne_bytes(),
            _ => number.to_ne_bytes(),
        });
        Ok(())
    })
}

/// Implements `MPI_T_pvar_write`.
pub fn t_pvar_write(session: usize, handle: usize, value: ValueIn) -> Result<()> {
    in_session(session, |all, now| {
        let meter = changeable(all.get(handle)?, abi().T_ERR_PVAR_NO_WRITE)?;
        let number = match meter.variable.class {
            Class::Timer => (f64::from_ne_bytes(value.bytes()) * 1e9) as u64,
            _ => u64::from_ne_bytes(value.bytes()),
        };
        meter.write(now, number);
        Ok(())
    })
}
