<#
.SYNOPSIS
The mailbox from a computer that has only PowerShell 5.1 or later.

.DESCRIPTION
TIELINE_URL is the hub's address, and TIELINE_TOKEN_FILE the file that holds the token. DOTLINE_* work too.

.EXAMPLE
.\tieline.ps1 send 'Review this diff' -Topic review
.EXAMPLE
.\tieline.ps1 send -File request.txt
.EXAMPLE
.\tieline.ps1 wait -Id 1 -Minutes 10
.EXAMPLE
.\tieline.ps1 replies -After 0
#>
[CmdletBinding(PositionalBinding = $false)]
param(
    [Parameter(Position = 0, Mandatory = $true)][ValidateSet('send', 'wait', 'replies', 'health')][string]$Command,
    [Parameter(Position = 1, ValueFromRemainingArguments = $true)][string[]]$Text,
    [string]$File,
    [string]$Topic = '',
    [string]$ClientId = [guid]::NewGuid().ToString(),
    [long]$Id,
    [ValidateRange(0.0, 10080.0)][double]$Minutes = 10,
    [long]$After = 0
)
$ErrorActionPreference = 'Stop'
Add-Type -AssemblyName System.Net.Http

function Get-Setting([string]$Name, [string]$Default) {
    foreach ($prefix in 'TIELINE', 'DOTLINE') {
        $value = [Environment]::GetEnvironmentVariable("${prefix}_$Name")
        if ($value) { return $value }
    }
    $Default
}

function Read-TextFile([string]$Path) {
    $strict = New-Object Text.UTF8Encoding $false, $true
    $bytes = [IO.File]::ReadAllBytes($PSCmdlet.GetUnresolvedProviderPathFromPSPath($Path))
    try { $content = $strict.GetString($bytes) } catch { throw "$Path is not UTF-8 text; save it as UTF-8" }
    $content.TrimStart([char]0xFEFF).Replace("`r`n", "`n").TrimEnd("`n")
}

function Get-Origin {
    $uri = (Get-Setting 'URL' 'http://127.0.0.1:8790') -as [uri]
    $isSafe = $uri -and $uri.IsAbsoluteUri -and ($uri.Scheme -eq 'https' -or ($uri.Scheme -eq 'http' -and $uri.IsLoopback))
    if (-not $isSafe -or $uri.PathAndQuery -ne '/' -or $uri.UserInfo -or $uri.Fragment) {
        throw 'TIELINE_URL must be an https address with no path, or plain http to this machine'
    }
    $uri.GetLeftPart('Authority')
}

function New-Client([bool]$WithToken) {
    [Net.ServicePointManager]::SecurityProtocol = [Net.ServicePointManager]::SecurityProtocol -bor [Net.SecurityProtocolType]::Tls12
    # A proxy or a redirect would take the token somewhere that the user did not name.
    $handler = New-Object Net.Http.HttpClientHandler -Property @{ AllowAutoRedirect = $false; UseProxy = $false }
    $client = New-Object Net.Http.HttpClient $handler
    $client.Timeout = [Threading.Timeout]::InfiniteTimeSpan
    if ($WithToken) {
        $folder, $old = (Join-Path $HOME '.local/share/tieline'), (Join-Path $HOME '.config/dotline')
        if (-not (Test-Path -LiteralPath "$folder/token") -and (Test-Path -LiteralPath "$old/token")) { $folder = $old }
        $path = Get-Setting 'TOKEN_FILE' (Join-Path (Get-Setting 'HOME' $folder) 'token')
        if (-not (Test-Path -LiteralPath $path)) { throw "there is no token file at $path; set TIELINE_TOKEN_FILE" }
        $token = (Read-TextFile $path).Trim()
        if ($token -notmatch '^[!-~]{16,}$') { throw "$path does not hold a token; it must be one word" }
        $client.DefaultRequestHeaders.Authorization = New-Object Net.Http.Headers.AuthenticationHeaderValue 'Bearer', $token
    }
    $client
}

# The status is 0 when no answer came.
function Invoke-Hub([string]$Path, [double]$Seconds = 15, [string]$Json, [string]$Accept = 'application/json') {
    $request = New-Object Net.Http.HttpRequestMessage -Property @{ RequestUri = [uri]"$origin$Path" }
    $request.Headers.Accept.ParseAdd($Accept)
    if ($Json) {
        $request.Method = [Net.Http.HttpMethod]::Post
        $request.Content = New-Object Net.Http.StringContent $Json, ([Text.Encoding]::UTF8), 'application/json'
    }
    $timeout = New-Object Threading.CancellationTokenSource ([int]($Seconds * 1000))
    try {
        $response = $client.SendAsync($request, $timeout.Token).GetAwaiter().GetResult()
        $bytes = $response.Content.ReadAsByteArrayAsync().GetAwaiter().GetResult()
        @{ Status = [int]$response.StatusCode; Body = [Text.Encoding]::UTF8.GetString($bytes) -replace '[\x00-\x08\x0b-\x1f\x7f-\x9f]' }
    } catch {
        @{ Status = 0; Body = '' }
    }
}

function Test-Unanswered([hashtable]$Answer) {
    $Answer.Status -eq 0 -or $Answer.Status -eq 429 -or $Answer.Status -ge 500
}

function Get-Body([hashtable]$Answer) {
    if ($Answer.Status -eq 0) { throw "no answer from $origin; check the address, and that tieline is running" }
    if ($Answer.Status -ge 300) { throw "$origin answered $($Answer.Status): $($Answer.Body)" }
    $Answer.Body
}

function Send-Message {
    if ([bool]$File -eq [bool]$Text) { throw 'give the text as words or with -File, one or the other' }
    $words = if ($File) { Read-TextFile $File } else { $Text -join ' ' }
    $json = ConvertTo-Json -Compress @{ text = [string]$words; topic = $Topic; client_id = $ClientId }
    $answer = Invoke-Hub '/v1/messages' -Json $json
    if (Test-Unanswered $answer) { $answer = Invoke-Hub '/v1/messages' -Json $json }
    if (Test-Unanswered $answer) {
        throw "no clear answer from $origin, so the message may have arrived. Send it again with -ClientId $ClientId, and never with a new id"
    }
    $sent = Get-Body $answer | ConvertFrom-Json
    if ($answer.Status -eq 200) { "already delivered: message $($sent.id)" } else { "$($sent.id)" }
}

function Wait-Reply {
    $to = if ($Id) { $Id } else { "$Text" -as [long] }
    if ($to -lt 1) { throw 'say which message, with -Id' }
    $clock = [Diagnostics.Stopwatch]::StartNew()
    $hold = 0
    do {
        $answer = Invoke-Hub "/v1/replies?to=$to&wait=$hold" -Seconds ($hold + 15) -Accept 'text/plain'
        # The first call does not hold, so that a wrong address fails at once and a later restart does not.
        if ($hold -gt 0 -and (Test-Unanswered $answer)) { Start-Sleep -Seconds 3 }
        elseif ($answer.Status -ne 204) { return Get-Body $answer }
        $hold = [Math]::Min(50.0, [Math]::Round($Minutes * 60 - $clock.Elapsed.TotalSeconds, 3))
    } while ($hold -gt 0)
    throw "no reply to message $to in $Minutes minutes. It is still waiting: run this again, and do not resend it"
}

try {
    # Setting this fails where there is no console, and then there is nothing to set.
    try { [Console]::OutputEncoding = New-Object Text.UTF8Encoding $false } catch { Write-Verbose 'There is no console.' }
    # The options as the program and the shell script spell them, which PowerShell takes for words.
    $spellings = @{ '--topic' = 'Topic'; '--client-id' = 'ClientId'; '--file' = 'File'; '--minutes' = 'Minutes'; '--after' = 'After' }
    $Text = @(for ($i = 0; $i -lt $Text.Count; $i++) {
        if ($Text[$i] -notmatch '^--\S+$') { $Text[$i] }
        elseif ($spellings[$Text[$i]] -and $i + 1 -lt $Text.Count) { Set-Variable $spellings[$Text[$i]] $Text[++$i] }
        else { throw "$($Text[$i]) is not an option, or lacks its value; see Get-Help" }
    })
    $origin = Get-Origin
    $client = New-Client ($Command -ne 'health')
    switch ($Command) {
        'send' { Send-Message }
        'wait' { Wait-Reply }
        'replies' { Get-Body (Invoke-Hub "/v1/replies?after=$After" -Seconds 600) }
        'health' { Get-Body (Invoke-Hub '/v1/health') }
    }
} catch {
    [Console]::Error.WriteLine("tieline.ps1: $($_.Exception.Message)")
    exit 1
}
