"""`capacity`: the most traffic that one GPU can take within a limit."""
