/* What MPI 4.1 and 5.0 added to MPICH's ABI, for an older header of MPICH. */
#ifndef NEWER_H
#define NEWER_H

#define MPI_BUFFER_AUTOMATIC ((void *)-2)
#define MPI_COMM_TYPE_RESOURCE_GUIDED 4
#define MPI_ERR_ERRHANDLER 80
#define MPI_ERR_ABI 81

int MPI_Abi_get_fortran_booleans(int, void *, void *, int *);
int MPI_Abi_get_fortran_info(MPI_Info *);
int MPI_Abi_get_info(MPI_Info *);
int MPI_Abi_get_version(int *, int *);
int MPI_Abi_set_fortran_booleans(int, void *, void *);
int MPI_Abi_set_fortran_info(MPI_Info);
int MPI_Buffer_flush(void);
int MPI_Buffer_iflush(MPI_Request *);
int MPI_Comm_attach_buffer(MPI_Comm, void *, int);
int MPI_Comm_detach_buffer(MPI_Comm, void *, int *);
int MPI_Comm_flush_buffer(MPI_Comm);
MPI_Comm MPI_Comm_fromint(int);
int MPI_Comm_iflush_buffer(MPI_Comm, MPI_Request *);
int MPI_Comm_toint(MPI_Comm);
int MPI_Get_hw_resource_info(MPI_Info *);
int MPI_Remove_error_class(int);
int MPI_Remove_error_code(int);
int MPI_Remove_error_string(int);
int MPI_Request_get_status_all(int, const MPI_Request[], int *, MPI_Status *);
int MPI_Request_get_status_any(int, const MPI_Request[], int *, int *, MPI_Status *);
int MPI_Request_get_status_some(int, const MPI_Request[], int *, int[], MPI_Status *);
int MPI_Session_attach_buffer(MPI_Session, void *, int);
int MPI_Session_detach_buffer(MPI_Session, void *, int *);
int MPI_Session_flush_buffer(MPI_Session);
int MPI_Status_get_error(const MPI_Status *, int *);
int MPI_Status_get_source(const MPI_Status *, int *);
int MPI_Status_get_tag(const MPI_Status *, int *);
int MPI_Status_set_elements_c(MPI_Status *, MPI_Datatype, MPI_Count);
int MPI_Status_set_error(MPI_Status *, int);
int MPI_Status_set_source(MPI_Status *, int);
int MPI_Status_set_tag(MPI_Status *, int);
MPI_Datatype MPI_Type_fromint(int);
int MPI_Type_get_value_index(MPI_Datatype, MPI_Datatype, MPI_Datatype *);
int MPI_Type_toint(MPI_Datatype);

#endif
