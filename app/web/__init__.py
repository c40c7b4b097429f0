"""What every route shares: access, bodies, problem documents, paging."""
